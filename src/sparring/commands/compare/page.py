"""A comparison's finding and its page. The layout is in `page.html`."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

from sparring.commands.compare.record import ComparedRun, Comparison, Difference
from sparring.report.charts import Curve, accuracy_chart
from sparring.report.rendering import render
from sparring.report.schema import GalleryItem
from sparring.report.text import counted, format_eps, format_precision, percent, short_name
from sparring.report.wording import CUT_SHORT, allowance, explain_eps
from sparring.tasks.detection.record import BoxScores, Detection

# Colour, Matplotlib marker and its glyph: runs differ in shape too, for print and colour blindness.
RUN_STYLES = [
    ("#d4561e", "s", "■"),
    ("#1f63c6", "o", "●"),
    ("#0d8a6a", "^", "▲"),
    ("#9246b8", "D", "◆"),
    ("#8a6d00", "v", "▼"),
    ("#3d4759", "*", "★"),
]


def widest_gap(comparison: Comparison) -> Difference:
    """The difference to lead with: the largest under attack, and a fall before an equal rise."""
    attacked = [item for item in comparison.differences if item.eps]
    clean = [item for item in comparison.differences if item.eps is None]
    return max(attacked or clean, key=lambda item: (abs(_net(item)), -_net(item)))


class PrecisionGap(NamedTuple):
    run: ComparedRun
    eps: float
    before: float  # the baseline's AP50
    after: float


def precision_gaps(comparison: Comparison) -> list[PrecisionGap]:
    """For each later run and eps; none for classifiers, or where there are no objects."""
    baseline, *later = comparison.runs
    return [
        PrecisionGap(run, eps, old.ap50, new.ap50)
        for run in later
        if baseline.detection and run.detection
        for eps, old, new in zip(
            comparison.eps, baseline.detection.attacked, run.detection.attacked, strict=True
        )
        if old.ap50 is not None and new.ap50 is not None
    ]


def comparison_headline(comparison: Comparison) -> str:
    """The widest gap in one sentence. Any doubt comes first."""
    sentence = _in_precision(comparison) or _in_images(comparison)
    if any(any(run.inconclusive) for run in comparison.runs):
        return f"This comparison is incomplete (some images are inconclusive): {sentence}."
    if any(warning.code in CUT_SHORT for warning in comparison.warnings):
        return f"This comparison is incomplete (a run was cut short): {sentence}."
    return f"{sentence[0].upper()}{sentence[1:]}."


def _in_precision(comparison: Comparison) -> str:
    if not (gaps := [gap for gap in precision_gaps(comparison) if gap.eps]):
        return ""
    gap, baseline = max(gaps, key=lambda gap: abs(gap.after - gap.before)), comparison.runs[0]
    clean = (run.detection.clean.ap50 for run in (gap.run, baseline) if run.detection)
    return (
        f"when an attacker may {allowance(gap.eps, comparison.norm)}, "
        f"{short_name(gap.run.name)} has an AP50 of {format_precision(gap.after)} and "
        f"{short_name(baseline.name)} of {format_precision(gap.before)} "
        f"({' and '.join(map(format_precision, clean))} with no attack)"
    )


def _in_images(comparison: Comparison) -> str:
    """With whatever points the other way."""
    gap, total, baseline = widest_gap(comparison), comparison.samples, comparison.runs[0]
    run = next(run for run in comparison.runs[1:] if run.name == gap.run)
    name, base = short_name(run.name), short_name(baseline.name)
    labelled = run.data.labelled and baseline.data.labelled
    images = counted(total, "image")
    clean = f"{percent(run.clean, total)} and {percent(baseline.clean, total)}"

    if gap.eps is None:
        verb = "is right" if labelled else "answers"
        sentence = f"with no attack, {name} {verb} on {percent(run.clean, total)} of {images}"
        sentence += f" and {base} on {percent(baseline.clean, total)}"
    else:
        at = comparison.eps.index(gap.eps)
        is_targeted = run.settings.target is not None or baseline.settings.target is not None
        verb = "holds" if is_targeted else "stays right" if labelled else "keeps its answer"
        sentence = (
            f"when an attacker may {allowance(gap.eps, comparison.norm)}, {name} {verb} on "
            f"{percent(run.robust[at], total)} of {images} and {base} on "
            f"{percent(baseline.robust[at], total)}"
        )
    if _net(gap) and not _is_clear(gap):
        sentence += ", a gap that could be chance"
    if falls := [item for item in comparison.differences if _is_clear_fall(item)]:
        fall = min(falls, key=_net)
        if _net(gap) > 0:
            where = format_eps(fall.eps or 0.0, comparison.norm)
            sentence += f", but {short_name(fall.run)} falls behind at {where}"
    if gap.eps is not None and labelled:
        sentence += f" ({clean} with no attack)"
    return sentence


def compared_scores(comparison: Comparison, detection: Detection) -> list[tuple[str, BoxScores]]:
    """Each eps above 0, as it is written, with one run's scores there."""
    pairs = zip(comparison.eps, detection.attacked, strict=True)
    return [(f"Eps {format_eps(eps, comparison.norm)}", scores) for eps, scores in pairs if eps]


def comparison_page(comparison: Comparison, gallery: Mapping[str, Sequence[GalleryItem]]) -> str:
    attacked = [at for at, eps in enumerate(comparison.eps) if eps > 0]
    styles = dict(zip((run.name for run in comparison.runs), cycle(RUN_STYLES)))
    curves = [
        Curve(
            eps=[0.0, *(comparison.eps[at] for at in attacked)],
            counts=[run.clean, *(run.robust[at] for at in attacked)],
            inconclusive=[0, *(run.inconclusive[at] for at in attacked)],
            total=comparison.samples,
            colour=styles[run.name][0],
            marker=styles[run.name][1],
            proved=[run.certified[at] for at in attacked] if run.certified else (),
        )
        for run in comparison.runs
    ]
    gap, model, norm = widest_gap(comparison), comparison.runs[0].model, comparison.norm
    meaning = gap.eps and explain_eps(gap.eps, norm, channels=model.channels, size=model.size)
    ends = [end for item in comparison.differences for end in item.interval]
    return render(
        "commands/compare/page.html",
        comparison=comparison,
        headline=comparison_headline(comparison),
        eps_meaning=meaning,
        norm=norm,
        measure="accuracy" if any(run.data.labelled for run in comparison.runs) else "agreement",
        gap=gap,
        styles=styles,
        chart=accuracy_chart(curves, norm) if attacked else None,
        scale=(min(0.0, *ends) - 0.01, max(0.0, *ends) + 0.01),
        gallery=gallery,
        views=partial(compared_scores, comparison),
    )


def _net(difference: Difference) -> int:
    return difference.gained - difference.lost


def _is_clear(difference: Difference) -> bool:
    return difference.interval[0] > 0 or difference.interval[1] < 0


def _is_clear_fall(difference: Difference) -> bool:
    return bool(difference.eps) and difference.interval[1] < 0
