"""A patch run's figures, as a policy's rules select them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparring.commands.audit.figures import figures_of, metric_figure
from sparring.patches.record import Patching, PatchResult
from sparring.report.gates import obstacles
from sparring.report.judging import Figure, share_ends
from sparring.report.schema import Group
from sparring.report.text import percent_of_area, share_of
from sparring.tasks.presentation import Presentation


def patch_figures(run: Patching) -> Iterator[Figure]:
    data, task = run.test_data, run.presentation
    whole = Group(samples=run.tested, clean=run.clean, metrics=run.metrics, skipped=data.skipped)
    obstacle = next(obstacles(data, run.tested, run.warnings), "")
    is_targeted = run.target is not None and task.has_classes
    for figure in _figures(whole, run.results, task, is_targeted):
        yield replace(figure, obstacle=obstacle or figure.obstacle)


def planned_patch_figures(
    areas: Sequence[float], task: Presentation, metrics: Mapping[str, float]
) -> Iterator[Figure]:
    counts = {"samples": 1, "success": 1, "converged": True, "metrics": dict(metrics)}
    results = [PatchResult.model_construct(area=area, **counts) for area in areas]  # type: ignore[arg-type]
    return _figures(Group(samples=1, clean=1, metrics=dict(metrics)), results, task, False)


def _figures(
    whole: Group, results: Sequence[PatchResult], task: Presentation, is_targeted: bool
) -> Iterator[Figure]:
    yield from figures_of(whole, task)
    for result in results:
        at, under = f"under a patch of {percent_of_area(result.area)}", {"area": result.area}
        held, unread = result.samples - result.success - result.inconclusive, whole.skipped
        # Images of the target class are left out. Those that are wrong anyway are not robust.
        total, doubted = (
            result.samples if is_targeted else whole.samples,
            result.inconclusive + unread,
        )
        shares = {
            ("success",): (f"the share fooled {at}", result.success, result.samples),
            ("robust", *["accuracy"] * task.has_classes): (f"{task.measure} {at}", held, total),
        }
        doubt, why = "images were inconclusive or not read", ""
        if result.converged is False:
            why = "the search for a patch failed or has not converged. Raise --budget"
        for names, (title, count, of) in shares.items():
            ends = share_ends(count, count + doubted, of + unread)
            yield Figure(
                names, title, share_of(count, of), ends, of, under, obstacle=why, doubt=doubt
            )
        for metric in task.shown(whole.metrics):
            figure = metric_figure(metric, at, result.metrics, {}, whole.samples, **under)
            yield replace(figure, obstacle=why or doubt * bool(doubted))
