"""A training run's finding and its page. The layout is in `page.html`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from sparring.commands.audit.page import UPPER_BOUND
from sparring.commands.audit.proof_wording import (
    bracket_lines,
    brackets,
    proof_clause,
    smoothing_table,
)
from sparring.commands.audit.record import Audit
from sparring.commands.audit.wording import attacked_results, doubts_about, metric_under_attack
from sparring.commands.train.failure import failure_of
from sparring.commands.train.record import HoldoutFacts, PipelineFacts, Training
from sparring.options.search import Norm
from sparring.report.charts import Series, progress_chart, share_at, value_at
from sparring.report.drawing import BLUE, GREEN, SLATE
from sparring.report.intervals import interval
from sparring.report.tables import Table
from sparring.report.text import counted, format_duration, format_interval, percent
from sparring.report.wording import allowance, attack_name, concluded
from sparring.tasks.presentation import View

_STEPS = "Steps of training"
_LOSS_SIZES = {"small": (3.4, 2.1)}  # a loss takes a narrow column in either layout


class Standing(NamedTuple):
    """The images that one audit found to hold at one eps."""

    held: int
    total: int
    inconclusive: int = 0

    @property
    def share(self) -> float:
        return self.held / self.total if self.total else 0.0

    @property
    def bounds(self) -> tuple[float, float]:
        return interval(self.held, self.total) or (0.0, 1.0)


@dataclass(frozen=True)
class Change:
    """What training did at one eps; 0 is with no attack."""

    eps: float
    norm: Norm
    before: Standing
    after: Standing

    @property
    def is_clear(self) -> bool:
        """Whether the intervals lie apart, however the inconclusive images might have ended."""
        lower, higher = sorted((self.before, self.after), key=lambda side: side.share)
        at_best = Standing(lower.held + lower.inconclusive, lower.total)
        return at_best.bounds[1] < higher.bounds[0]


def changes(training: Training) -> list[Change]:
    """With no attack, and then at each eps that both audits tried."""
    before, after = _standings(training.before), _standings(training.audit)
    norm = training.audit.settings.norm
    if whole := training.whole_test:
        before[0.0] = Standing(whole.clean_before, whole.samples)
        after[0.0] = Standing(whole.clean, whole.samples)
    return [Change(eps, norm, before[eps], after[eps]) for eps in after if eps in before]


def headline(training: Training) -> str:
    if (failure := failure_of(training)) is None:
        return _outcome(training)
    return f"Hardening did not work: {failure.cause}. Try {failure.advice}. {_outcome(training)}"


def _outcome(training: Training) -> str:
    """Before and after in one sentence. Any doubt about the final audit comes first."""
    clean, *attacked = changes(training)
    if not clean.after.total:
        return "The model was trained, but no images were audited."
    images = counted(clean.after.total, "test image")
    audit, task, doubts = training.audit, training.audit.presentation, doubts_about(training.audit)
    if lead := task.lead(audit.metrics):
        sentence = (
            f"after training, the {task.noun}'s {lead.title} on "
            f"{counted(audit.samples, 'test image')} is "
            f"{lead.text(audit.metrics)} ({lead.text(training.before.metrics)} before)"
        )
        return concluded(sentence + metric_under_attack(audit, lead), "The final audit", doubts)
    share = percent(clean.after.held, clean.after.total)
    does = f"gets {share} of {images} right"
    if not training.audit.data.labelled:
        does = f"answers for {share} of {images}, which have no labels"
    sentence = f"after training, the model {does} ({_before(clean)})"
    if attacked:
        change = _main(attacked, training)
        held = percent(change.after.held, change.after.total)
        held += f" of a sample of {change.after.total:,}" * bool(training.whole_test)
        was, may = f"({_before(change)})", f"may {allowance(change.eps, change.norm)}"
        if doubts or not training.audit.data.labelled:
            sentence += f", and {held} {was} were seen to hold against an attacker who {may}"
        elif change.after.held:
            sentence += f", and at most {held} {was} when an attacker {may}"
        else:
            link = "but" if clean.after.held else "and so"
            sentence += f", {link} none {was} when an attacker {may}"
    return concluded(sentence + proof_clause(audit), "The final audit", doubts)


def pipeline_summary(pipeline: PipelineFacts) -> str:
    steps = " + ".join(f"{stage.steps:g}" for stage in pipeline.stages)
    busy = ", ".join(f"{stage.busy:.0%}" for stage in pipeline.stages if stage.busy is not None)
    return (
        f"{steps} attack steps{busy and f', busy {busy} of the time'}. The attack's weights were "
        f"at most {counted(pipeline.most_staleness, 'update')} old, "
        f"{pipeline.mean_staleness:.1f} on average."
    )


def holdout_summary(holdout: HoldoutFacts) -> str:
    parts = ", ".join(f"{count:,} {part}" for part, count in reversed(holdout.groups.items()))
    return f"The values of '{holdout.column}' were divided, each with all its images: {parts}."


def values(training: Training) -> dict[str, object]:
    audit, shown = training.audit, changes(training)
    return {
        "eps": _main(shown, training).eps if shown[1:] else 0.0,
        "changes": shown,
        "metric_tables": _metric_tables(training),
        "proofs": brackets(audit),
        "smoothing": smoothing_table(audit),
        "held_out": _held_out_chart(training),
        "losses": _loss_charts(training),
        "holdout": training.holdout and holdout_summary(training.holdout),
        "pipeline": training.pipeline and pipeline_summary(training.pipeline),
    }


def summary(training: Training) -> Iterator[Table | str]:
    audit, smoothing = training.audit, smoothing_table(training.audit)
    table = Table(audit.presentation.measure.capitalize())
    for change in changes(training):
        cells = {
            f"{name} (95% interval)": f"{percent(n, total)} ({format_interval(n, total)})"
            for name, (n, total, _) in (("Before", change.before), ("After", change.after))
        }
        table.add(attack_name(change.eps, change.norm), cells)
    yield from (*_metric_tables(training), table)
    yield audit.presentation.rule
    start = training.resumed_from_step
    resumed = f", resumed from step {start:,}" if start else ""
    speed = training.images_per_second
    yield (
        f"Training: {counted(training.steps, 'step')} at {speed:,.{int(speed < 10)}f} images "
        f"a second, {format_duration(training.seconds)} in all{resumed}"
    )
    if training.holdout:
        yield holdout_summary(training.holdout)
    if training.pipeline:
        yield f"Pipeline: {pipeline_summary(training.pipeline)}"
    if training.kept_step != training.steps:
        yield f"The saved weights are those of step {training.kept_step:,}."
    yield from (smoothing, smoothing.lead)
    if attacked_results(audit):
        yield from bracket_lines(audit) or [UPPER_BOUND]


def _metric_tables(training: Training) -> list[Table]:
    audits = {"Before": training.before, "After": training.audit}
    tables = [each.presentation.table(each.views(), title) for title, each in audits.items()]
    if whole := training.whole_test:
        views = [View("Before", whole.metrics_before), View("After", whole.metrics)]
        corner = f"No attack, on all {whole.samples:,} images"
        tables.append(training.audit.presentation.table(views, corner, own=False))
    return tables


def _held_out_chart(training: Training) -> Markup | None:
    """The leading metric or else the share that is right, with the kept check ringed."""
    checks, total, kept = training.checks, training.validation_samples, training.kept_step
    if not (total and checks):
        return None
    if lead := training.audit.presentation.lead(checks[-1].metrics):
        clean = [lead.point(each.step, each.metrics) for each in checks]
        attacked = [lead.point(c.step, c.attacked_metrics) for c in checks if c.attacked_metrics]
    else:
        clean = [share_at(each.step, each.clean, total) for each in checks]
        attacked = [share_at(c.step, c.robust, total) for c in checks if c.robust is not None]
    series = [Series(clean, GREEN, "s", ringed=kept), Series(attacked, BLUE, ringed=kept)]
    label = "The score on the held-out images, against the steps of training"
    return progress_chart(series, _STEPS, label, lead.scale if lead else "share", mark=kept)


def _loss_charts(training: Training) -> dict[str, Markup | None]:
    """A chart for each network, as their losses share no scale; None where none was finite."""
    charts = dict.fromkeys(name for check in training.checks for name in check.losses)
    for number, name in enumerate(charts, 1):
        points = [value_at(check.step, check.losses.get(name)) for check in training.checks]
        if not all(math.isnan(point.y) for point in points):
            label = f"The loss of network {number}, against the steps of training"
            series, kept = [Series(points, SLATE)], training.kept_step
            charts[name] = progress_chart(
                series, _STEPS, label, "free", mark=kept, sizes=_LOSS_SIZES
            )
    return charts


def _standings(audit: Audit) -> dict[float, Standing]:
    attacked = {
        result.eps: Standing(result.robust, audit.samples, result.inconclusive)
        for result in attacked_results(audit)
    }
    return {0.0: Standing(audit.clean, audit.samples), **attacked}


def _main(candidates: Sequence[Change], training: Training) -> Change:
    """The change under the attack nearest to the one trained against."""
    return min(candidates, key=lambda each: (not each.eps, abs(each.eps - training.settings.eps)))


def _before(change: Change) -> str:
    side = change.before
    unsettled = f", with {side.inconclusive:,} inconclusive" if side.inconclusive else ""
    return f"{percent(side.held, side.total)} before{unsettled}"
