"""A comparison's finding and its page. The layout is in `page.html`."""

from collections.abc import Iterator
from itertools import cycle

from sparring.commands.compare.record import ComparedRun, Comparison, Difference
from sparring.report.charts import Point, Series, eps_chart, share_at
from sparring.report.tables import Cell, Table
from sparring.report.text import counted, format_eps, format_points, percent, short_name
from sparring.report.wording import CUT_SHORT, allowance, attack_name, concluded
from sparring.tasks.presentation import Metric, View, distinct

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


def metric_pairs(comparison: Comparison) -> list[tuple[ComparedRun, View, View]]:
    """Each later run, with the baseline's view and its own: with no attack, and at each eps."""
    baseline, *later = comparison.runs
    return [
        (run, old, new)
        for run in later
        for old, new in zip(comparison.views(baseline), comparison.views(run), strict=True)
    ]


def headline(comparison: Comparison) -> str:
    """The widest gap in one sentence."""
    baseline, doubts = comparison.runs[0], []
    lead = baseline.presentation.lead(baseline.metrics) if any(comparison.eps) else None
    if any(any(run.inconclusive) for run in comparison.runs):
        doubts = ["some images are inconclusive"]
    elif any(warning.code in CUT_SHORT for warning in comparison.warnings):
        doubts = ["a run was cut short"]
    sentence = _in_metric(comparison, lead) if lead else _in_images(comparison)
    return concluded(sentence, "This comparison", doubts)


def _widest_pair(comparison: Comparison, lead: Metric) -> tuple[ComparedRun, View, View]:
    return max(
        metric_pairs(comparison),
        key=lambda pair: (pair[1].size > 0, abs(lead.fall(pair[1].metrics, pair[2].metrics))),
    )


def _in_metric(comparison: Comparison, lead: Metric) -> str:
    (run, old, new), baseline = _widest_pair(comparison, lead), comparison.runs[0]
    return (
        f"when an attacker may {allowance(old.size, comparison.norm)}, {lead.title} is "
        f"{lead.text(new.metrics)} for {short_name(run.name)} and {lead.text(old.metrics)} for "
        f"{short_name(baseline.name)} ({lead.text(run.metrics)} and "
        f"{lead.text(baseline.metrics)} with no attack)"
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


def values(comparison: Comparison) -> dict[str, object]:
    runs, gap = comparison.runs, widest_gap(comparison)
    lead = runs[0].presentation.lead(runs[0].metrics)
    eps, differ = gap.eps, _net(gap) != 0
    if lead:
        _, old, new = _widest_pair(comparison, lead)
        eps, differ = old.size or None, old.metrics != new.metrics
    styles = dict(zip((run.name for run in runs), cycle(RUN_STYLES)))
    series = [Series(_points(comparison, run, lead), *styles[run.name][:2]) for run in runs]
    ends = [end for item in comparison.differences for end in item.interval]
    return {
        "eps": eps,
        "differ": differ,
        "lead": lead,
        "metric_tables": _metric_tables(comparison),
        "styles": styles,
        "chart": any(comparison.eps)
        and eps_chart(series, comparison.norm, lead.scale if lead else "share"),
        "scale": (min(0.0, *ends) - 0.01, max(0.0, *ends) + 0.01),
    }


def summary(comparison: Comparison) -> Iterator[Table | str]:
    yield from _metric_tables(comparison)
    baseline, total = comparison.runs[0], comparison.samples

    def held(run: ComparedRun, eps: float | None) -> Cell:
        if eps is None:
            return Cell(percent(run.clean, total))
        at = comparison.eps.index(eps)
        proved = f"{percent(run.certified[at], total)} proved" if run.certified else ""
        return Cell(percent(run.robust[at], total), note=proved)

    for run in comparison.runs[1:]:
        table = Table(baseline.presentation.measure.capitalize())
        for item in comparison.differences:
            if item.run == run.name and item.eps != 0:
                cells = {each.name: held(each, item.eps) for each in (baseline, run)}
                bounds = " to ".join(map(format_points, item.interval))
                change = Cell(format_points(_net(item) / total), note=bounds)
                table.add(
                    attack_name(item.eps, comparison.norm),
                    cells | {"Change (95% interval)": change},
                )
        yield table


def _metric_tables(comparison: Comparison) -> list[Table]:
    return [
        run.presentation.table(distinct(comparison.views(run)), run.name) for run in comparison.runs
    ]


def _points(comparison: Comparison, run: ComparedRun, lead: Metric | None) -> list[Point]:
    if lead:
        return [lead.point(view.size, view.metrics) for view in distinct(comparison.views(run))]
    points, total = [share_at(0.0, run.clean, comparison.samples)], comparison.samples
    for at, eps in enumerate(comparison.eps):
        proved = run.certified[at] if run.certified else None
        points += [share_at(eps, run.robust[at], total, run.inconclusive[at], proved)] * (eps > 0)
    return points


def _net(difference: Difference) -> int:
    return difference.gained - difference.lost


def _is_clear(difference: Difference) -> bool:
    return difference.interval[0] > 0 or difference.interval[1] < 0


def _is_clear_fall(difference: Difference) -> bool:
    return bool(difference.eps) and difference.interval[1] < 0
