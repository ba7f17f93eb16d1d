"""An audit's figures, as a policy's rules select them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from sparring.commands.audit.record import Audit
from sparring.report.gates import NO_GRADIENTS, QUERIED, obstacles
from sparring.report.intervals import metric_interval
from sparring.report.judging import MEAN, Figure, share_ends
from sparring.report.schema import Group, Verdicts
from sparring.report.text import counted, share_of, short_name
from sparring.report.wording import CUT_SHORT, attack_name
from sparring.tasks.presentation import Metric, Presentation

CLASS = "class"
# Under these, an image may be unbroken only because it was never properly attacked.
_UNSEARCHED = CUT_SHORT | {"non-finite-outputs", "queries-wasted"}


def audit_figures(audit: Audit, more: Sequence[Group] = ()) -> Iterator[Figure]:
    """Of all the images, of each of its groups, and of `more`."""
    task, codes = audit.presentation, {each.code for each in audit.warnings}
    obstacle = next(obstacles(audit.data, audit.samples, audit.warnings), "")
    unsearched = "the attacks did not run to their end" * bool(codes & _UNSEARCHED)
    doubts = unsearched, QUERIED * (NO_GRADIENTS in codes)
    whole = list(figures_of(audit.as_group(), task, *doubts))
    parts = (each for own in (*audit.groups, *more) for each in figures_of(own, task, *doubts))
    for figure in (*whole, *parts, *_by_class(audit, whole)):
        yield replace(figure, obstacle=obstacle or figure.obstacle)


def _by_class(audit: Audit, whole: Sequence[Figure]) -> Iterator[Figure]:
    """Where classes are of objects or pixels, the leading metric has a value for each."""
    task = audit.presentation
    if not (lead := task.lead(audit.metrics)):
        return
    leading = (each for each in whole if each.metrics == (lead.name,))
    for view, overall in zip(audit.every_view(), leading, strict=False):
        values, why = task.class_metrics(view), overall.obstacle
        if audit.samples < audit.data.available and len(values) < audit.model.classes:
            why = why or "the sample may have missed a class. Audit all the images"
        for name, value in values.items():
            when = f"{overall.title.removeprefix(lead.title)[1:]} for class '{short_name(name)}'"
            own = {} if value is None else {lead.name: value}
            figure = metric_figure(lead, when, own, {}, audit.samples, each=CLASS, **overall.under)
            yield replace(figure, group=name, obstacle=why)


def figures_of(
    group: Group, task: Presentation, unsearched: str = "", queried: str = ""
) -> Iterator[Figure]:
    """An unread image, or one that the model was trained on, may be either right or wrong."""
    total, unread, seen = group.samples, group.skipped, group.trained_on
    where = f" for {short_name(group.column)} '{short_name(group.value)}'" * bool(group.column)
    each = {"each": group.column} if group.column else {}
    alias = ("accuracy",) * task.has_classes
    metrics = task.shown(group.metrics, *(result.metrics for result in group.results))

    def share(
        names: tuple[str, ...], title: str, count: float, doubted: int, **under: Any
    ) -> Figure:
        causes = {"not read": unread, "trained on": seen, "inconclusive": doubted}
        doubts = [
            f"{counted(n, 'image was', 'images were')} {why}" for why, n in causes.items() if n
        ]
        ends = share_ends(
            max(0, count - seen), min(total, count + doubted) + unread, total + unread
        )
        value, doubt = share_of(count, total), " and ".join(doubts)
        own = group.value if group.column else None
        figure = Figure(names, title + where, value, ends, total, each | under, group=own)
        return replace(figure, doubt=doubt, obstacle=task.emptiness())

    def measured(
        when: str, values: Mapping[str, float], errors: Mapping[str, float], why: str, **under: Any
    ) -> Iterator[Figure]:
        why = why or f"{counted(unread, 'image was', 'images were')} not read" * bool(unread)
        for metric in metrics:
            figure = metric_figure(metric, when + where, values, errors, total, **each, **under)
            if under.get("eps") and task.spares(metric.name):
                figure = _bounded(figure, metric, task.least.get(metric.name), values, errors)
            yield replace(figure, obstacle=why, group=group.value if group.column else None)

    yield share(("clean", *alias), f"{task.measure} with no attack", group.clean, 0)
    yield from measured("with no attack", group.metrics, group.errors, "")
    for result in group.results:
        at, eps = f"at {attack_name(result.eps, result.norm)}" if result.eps else "at 0", result.eps
        unbroken, doubted = group.clean - result.broken, result.inconclusive
        yield share(
            ("robust", *alias), f"robust {task.measure} {at}", result.robust, doubted, eps=eps
        )
        figure = share(("unbroken",), f"the share left unbroken {at}", unbroken, 0, eps=eps)
        yield replace(figure, obstacle=unsearched or figure.obstacle)
        if (proved := result.certified) is not None:
            yield share(("certified",), f"the share proved {at}", proved, 0, eps=eps)
        why = _doubt(result) or unsearched or queried * bool(eps)
        yield from measured(at, result.metrics, result.errors, why, eps=eps)
    if group.pose:
        yield share(("pose",), f"{task.measure} in the worst pose", group.pose.robust, 0)
    if not group.corruptions:
        return
    cases = [
        (f"under {tally.name} at strength {strength}", count, own, tally.name, strength)
        for tally in group.corruptions
        for strength, (count, own) in enumerate(zip(tally.correct, tally.metrics, strict=True), 1)
    ]
    common = [m.name for m in metrics if all(m.name in case[2] for case in cases)]
    means = {name: fmean(case[2][name] for case in cases) for name in common}
    mean = ("averaged over the corruptions", fmean(case[1] for case in cases), means, MEAN, None)
    for when, count, own, name, level in (*cases, mean):
        under = {"corruption": name, "strength": level}
        yield share(("clean", "robust", *alias), f"{task.measure} {when}", count, 0, **under)
        yield from measured(when, own, {}, "", **under)


def metric_figure(
    metric: Metric,
    when: str,
    values: Mapping[str, float],
    errors: Mapping[str, float],
    images: int,
    **under: Any,
) -> Figure:
    value, error = values.get(metric.name), errors.get(metric.name)

    def ends(confidence: float | None, growth: float) -> tuple[float, float] | None:
        if value is None or (confidence and error is None):
            return None
        if confidence is None or error is None:
            return value, value
        is_share = metric.scale != "free"
        return metric_interval(value, error / growth**0.5, images * growth, is_share, confidence)

    return Figure(
        (metric.name,), f"{metric.title} {when}", value, ends, images, under, metric.scale
    )


def _bounded(
    figure: Figure,
    metric: Metric,
    least: str | None,
    values: Mapping[str, float],
    errors: Mapping[str, float],
) -> Figure:
    """A figure that is no worst case may be as low as the metric `least`."""
    if least is None:
        return replace(figure, is_spared=True)
    floor = metric_figure(metric._replace(name=least), "", values, errors, figure.images)

    def ends(confidence: float | None, growth: float) -> tuple[float, float] | None:
        low, high = floor.ends(confidence, growth), figure.ends(confidence, growth)
        return low and high and (low[0], high[1])

    return replace(figure, ends=ends, doubt="a broken image could lose more")


def _doubt(result: Verdicts) -> str:
    count = result.inconclusive
    return f"{counted(count, 'image is', 'images are')} inconclusive" * bool(count)
