"""A patch run's figures, as a policy's rules select them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparring.commands.audit.figures import figures_of, metric_figure
from sparring.patches.groups import group_of
from sparring.patches.record import PatchGroup, Patching, PatchRow
from sparring.report.gates import obstacles
from sparring.report.judging import Figure, share_ends
from sparring.report.schema import Group
from sparring.report.text import percent_of_area, share_of, short_name
from sparring.tasks.presentation import Presentation

_UNCONVERGED = "the search for a patch failed or has not converged. Raise --budget"
_DOUBT = "images were inconclusive or not read"


def patch_figures(run: Patching, rows: Sequence[PatchRow]) -> Iterator[Figure]:
    data, task = run.test_data, run.presentation
    whole = group_of(rows, run.levels, task.has_classes, skipped=data.skipped)
    obstacle = next(obstacles(data, run.tested, run.warnings), "")
    is_targeted = run.target is not None and task.has_classes
    metrics = [run.metrics, *(each.metrics for each in run.results)]
    unsound = [each.area for each in run.results if each.converged is False]
    for group in (whole, *run.groups):
        for figure in _figures(group, metrics, task, is_targeted):
            why = _UNCONVERGED * (figure.under.get("area") in unsound)
            yield replace(figure, obstacle=obstacle or why or figure.obstacle)


def planned_patch_figures(
    areas: Sequence[float], task: Presentation, metrics: Mapping[str, float], columns: Sequence[str]
) -> Iterator[Figure]:
    for column in ("", *columns):
        group = group_of((), areas, task.has_classes, column=column)
        yield from _figures(group, [dict(metrics)] * (1 + len(areas)), task, False)


def _figures(
    group: PatchGroup, metrics: Sequence[dict[str, float]], task: Presentation, is_targeted: bool
) -> Iterator[Figure]:
    """`metrics` are on all the images: with no patch, and then at each area."""
    clean = {} if group.column else metrics[0]
    yield from figures_of(Group(**group.model_dump(exclude={"results"}), metrics=clean), task)
    where = f" for {short_name(group.column)} '{short_name(group.value)}'" * bool(group.column)
    each, name = ({"each": group.column}, group.value) if group.column else ({}, None)
    for result, patched in zip(group.results, metrics[1:], strict=True):
        at = f"under a patch of {percent_of_area(result.area)}{where}"
        under, doubted = {"area": result.area, **each}, result.inconclusive + group.skipped
        # Images of the target class are left out. Those that are wrong anyway are not robust.
        total, robust = result.samples if is_targeted else group.samples, f"{task.measure} {at}"
        shares = {
            ("success",): (f"the share fooled {at}", result.success, result.samples),
            ("robust", *["accuracy"] * task.has_classes): (robust, result.robust, total),
        }
        for names, (title, count, of) in shares.items():
            value, ends = (
                share_of(count, of),
                share_ends(count, count + doubted, of + group.skipped),
            )
            yield Figure(names, title, value, ends, of, under, group=name, doubt=_DOUBT)
        for metric in task.shown(clean):
            figure = metric_figure(metric, at, patched, {}, group.samples, **under)
            yield replace(figure, obstacle=_DOUBT * bool(doubted))
