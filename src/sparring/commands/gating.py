"""Refusing, before the work starts, a rule that names something which the run will not measure."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from sparring.commands.audit.figures import CLASS, figures_of, metric_figure
from sparring.commands.identity import answered, evaluating, spread
from sparring.core.borrowing import kept_random_state
from sparring.core.model import Model
from sparring.core.stats import Stats
from sparring.data import Images
from sparring.options.search import AuditSettings
from sparring.report.judging import Figure
from sparring.report.schema import CorruptionTally, Group, Verdicts, WorstPose
from sparring.tasks.presentation import Presentation
from sparring.tasks.record import TaskRecord
from sparring.tasks.task import BuiltIn, Task, measured, metrics_of
from sparring.threats.corruptions import STRENGTHS, corruption_names

_TRIED = 64  # images, on which a task of the user's own shows the names of its metrics


def presentation_of(task: Task, labelled: bool) -> Presentation:
    shown = TaskRecord(task=task.name, **task.sections(Stats(), [])).presented(labelled)
    shown.spares_all = not (task.graded or isinstance(task, BuiltIn))
    return shown


def metric_names(
    model: Model, shown: Presentation, images: Images | None, target: object = None
) -> list[str]:
    task = model.task
    if isinstance(task, BuiltIn) or images is None:
        return [metric.name for metric in shown.expected(target is not None)]
    with evaluating(model), kept_random_state(0):
        outputs, goal = answered(model, task, images.batch(spread(images.indices, _TRIED)))
    finite = (each for each in measured(task, outputs, goal) if not each["unmeasured"])
    return list(metrics_of(task, reduce(Stats.add, finite, Stats())))


def planned_figures(
    settings: AuditSettings,
    shown: Presentation,
    metrics: Mapping[str, Sequence[str]],
    *,
    has_errors: bool,
) -> Iterator[Figure]:
    """An audit's, with stand-ins for values. `metrics` are by column, and under "" for all."""
    for eps in (None, *settings.eps) if shown.has_class_metrics else ():
        lead = next(each for each in shown.metrics if each.name == shown.leading)
        under = {"each": CLASS} | ({} if eps is None else {"eps": eps})
        yield metric_figure(lead, "by class", {lead.name: 1.0}, {}, 1, **under)
    for column, names in metrics.items():
        values = dict.fromkeys([*names, *shown.least.values()], 1.0)
        own = {"metrics": values, "errors": values if has_errors else {}}
        proved, counts = 1 if settings.certify else None, [1] * STRENGTHS
        group = Group(
            column=column,
            value="",
            samples=1,
            clean=1,
            **own,
            results=[
                Verdicts(norm=settings.norm, eps=eps, robust=1, certified=proved, **own)
                for eps in settings.eps
            ],
            pose=WorstPose(rotate=0, shift=0, poses=1, robust=1)
            if settings.rotate or settings.shift
            else None,
            corruptions=[
                CorruptionTally(name=name, correct=counts, metrics=[values] * STRENGTHS)
                for name in (corruption_names(settings.imagenet_c) if settings.corruptions else ())
            ],
        )
        yield from figures_of(group, shown)
