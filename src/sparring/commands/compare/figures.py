"""A comparison's figures, as a policy's rules select them: drops from the baseline."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sparring.commands.compare.record import ComparedRun, Comparison, Difference
from sparring.core.errors import InputError
from sparring.report.gates import LEAK, NO_GRADIENTS, QUERIED, obstacles
from sparring.report.intervals import paired_interval
from sparring.report.judging import Figure
from sparring.report.text import short_name

# Warnings under which a drop could be hidden, each with its mend.
_NOT_COMPARABLE = {
    "attack-cut-short": "the time limit ended a run's attack. Finish it with --resume",
    "different-targets": "the runs have different targets. Audit with the same --target",
    "different-goals": "the runs have different goals. Audit with the same --goal and --min-score",
    "different-efforts": "the runs have different efforts. Audit with the same --effort",
    "different-labels": "the runs have different labels. Audit with the same labels and classes",
}
_ENOUGH_SHARED = 100  # images; fewer must be at least half of each run's


def refuse_unlike(comparison: Comparison) -> None:
    """Runs that are too unlike, or too incomplete, to tell a drop."""
    runs, shared, found = comparison.runs, comparison.samples, comparison.warnings
    causes = [_NOT_COMPARABLE[each.code] for each in found if each.code in _NOT_COMPARABLE]
    counts_copies = any(run.data.trained_on for run in runs)
    warnings = [each for each in found if not (each.code == LEAK and counts_copies)]
    causes += [why for run in runs for why in obstacles(run.data, run.samples, warnings)]
    if shared < min(_ENOUGH_SHARED, (most := max(run.samples for run in runs)) / 2):
        causes.append(
            f"the runs share only {shared:,} of {most:,} images. Audit the same data, with one "
            "--limit and --seed"
        )
    if not any(comparison.eps):
        causes.append("the runs share no eps above 0. Audit with the same --eps")
    if lead := runs[0].presentation.lead(runs[0].metrics):
        if any(run.samples != shared for run in runs):
            causes.append("the runs have different images. Audit with the same --limit and --seed")
        if any(lead.name not in view.metrics for run in runs[1:] for view in comparison.views(run)):
            causes.append(f"a run has no {lead.title}. See its warnings, and audit it again")
    if causes:
        raise InputError(f"A drop in robust accuracy cannot be measured, as {causes[0]}.")


def drops(comparison: Comparison, where: str = "", **under: Any) -> Iterator[Figure]:
    """Those named None are the ones that a rule with no metric watches."""
    baseline, differences = comparison.runs[0], iter(comparison.differences)
    task, before = baseline.presentation, comparison.views(baseline)
    metrics = [each for each in task.shown(baseline.metrics) if each in task.metrics]
    queried = QUERIED * any(each.code == NO_GRADIENTS for each in comparison.warnings)
    for run in comparison.runs[1:]:
        for old, new in zip(before, comparison.views(run), strict=True):
            at = "with no attack" if old.level is None else f"at {old.title}"
            title = f"{at}{where}, from {short_name(baseline.name)} to {short_name(run.name)},"
            own = under | ({} if old.level is None else {"eps": old.size})
            figure = _in_images(comparison, run, old.level, next(differences))
            yield replace(figure, title=f"the drop in {task.rate} {title}", under=own)
            unsettled = old.level is not None and run.inconclusive[old.level]
            for metric in metrics:
                is_known = metric.name in old.metrics and metric.name in new.metrics
                fall = metric.fall(old.metrics, new.metrics) if is_known else None
                yield Figure(
                    (metric.name, *[None] * (metric.name == task.leading)),
                    f"the {'relative ' * (metric.scale == 'free')}drop in {metric.title} {title}",
                    fall,
                    lambda confidence, _, fall=fall: None if confidence else (fall, fall),  # type: ignore[misc]
                    comparison.samples,
                    own,
                    "unit" if metric.scale == "unit" else "share",
                    is_drop=True,
                    obstacle="images are inconclusive" if unsettled else queried * bool(old.size),
                    is_spared=bool(old.size) and task.spares(metric.name),
                )


def _in_images(
    comparison: Comparison, run: ComparedRun, level: int | None, change: Difference
) -> Figure:
    """An inconclusive or unread image counts as robust for the baseline, and not for `run`."""
    baseline, unread = comparison.runs[0], max(each.data.skipped for each in comparison.runs)
    total = comparison.samples + unread
    lost = change.lost + unread + (0 if level is None else baseline.inconclusive[level])
    twice = max(0, lost + change.gained - total) / 2  # inconclusive images that were gained

    def ends(confidence: float | None, growth: float) -> tuple[float, float]:
        if confidence is None:
            return (lost - change.gained) / total, (lost - change.gained) / total
        pairs = (growth * (count - twice) for count in (lost, change.gained))
        return paired_interval(next(pairs), next(pairs), growth * total, confidence)

    names = ("clean" if level is None else "robust", None)
    return Figure(
        (*names, *["accuracy"] * baseline.presentation.has_classes),
        "",
        (change.lost - change.gained) / comparison.samples,
        ends,
        comparison.samples,
        is_drop=True,
        doubt="images were inconclusive or not read",
    )
