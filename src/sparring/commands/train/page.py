"""A training run's finding and its page. The layout is in `page.html`."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparring.commands.audit.detection_page import attacked_scores, under_attack, with_doubts
from sparring.commands.audit.proof_wording import brackets, proof_clause, smoothing_statement
from sparring.commands.audit.record import Audit
from sparring.commands.audit.wording import attacked_results, doubts_about
from sparring.commands.train.charts import held_out_chart, loss_charts
from sparring.commands.train.record import PipelineFacts, Training
from sparring.report.intervals import interval
from sparring.report.rendering import render
from sparring.report.schema import Finding, GalleryItem, Norm
from sparring.report.text import counted, format_precision, percent
from sparring.report.wording import allowance, explain_eps


@dataclass(frozen=True)
class Standing:
    """The images that one audit found to hold at one eps."""

    count: int
    total: int
    inconclusive: int = 0

    @property
    def share(self) -> float:
        return self.count / self.total if self.total else 0.0

    @property
    def bounds(self) -> tuple[float, float]:
        return interval(self.count, self.total) or (0.0, 1.0)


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
        at_best = Standing(lower.count + lower.inconclusive, lower.total)
        return at_best.bounds[1] < higher.bounds[0]


def changes(training: Training) -> list[Change]:
    """With no attack, and then at each eps that both audits tried."""
    before, after = _standings(training.before), _standings(training.audit)
    norm = training.audit.settings.norm
    return [Change(eps, norm, before[eps], after[eps]) for eps in after if eps in before]


def training_headline(training: Training) -> str:
    """Before and after in one sentence. Any doubt about the final audit comes first."""
    clean, *attacked = changes(training)
    if not clean.after.total:
        return "The model was trained, but no images were audited."
    images = counted(clean.after.total, "test image")
    if (now := training.audit.detection) and (old := training.before.detection):
        after, before = (format_precision(each.clean.ap50) for each in (now, old))
        sentence = f"after training, the detector's AP50 on {images} is {after} ({before} before)"
        return with_doubts(
            training.audit, sentence + under_attack(training.audit), "The final audit"
        )
    share = percent(clean.after.count, clean.after.total)
    does = f"gets {share} of {images} right"
    if not training.audit.data.labelled:
        does = f"answers for {share} of {images}, which have no labels"
    sentence = f"after training, the model {does} ({_before(clean)})"
    doubts = doubts_about(training.audit)
    if attacked:
        change = _main(attacked, training)
        held = percent(change.after.count, change.after.total)
        was, may = f"({_before(change)})", f"may {allowance(change.eps, change.norm)}"
        if doubts or not training.audit.data.labelled:
            sentence += f", and {held} {was} were seen to hold against an attacker who {may}"
        elif change.after.count:
            sentence += f", and at most {held} {was} when an attacker {may}"
        else:
            link = "but" if clean.after.count else "and so"
            sentence += f", {link} none {was} when an attacker {may}"
    sentence += proof_clause(training.audit)
    if doubts:
        return f"The final audit is incomplete ({'; '.join(doubts)}): {sentence}."
    return f"{sentence[0].upper()}{sentence[1:]}."


def pipeline_summary(pipeline: PipelineFacts) -> str:
    steps = " + ".join(str(stage.steps) for stage in pipeline.stages)
    busy = ", ".join(f"{stage.busy:.0%}" for stage in pipeline.stages if stage.busy is not None)
    return (
        f"{steps} attack steps{busy and f', busy {busy} of the time'}. The attack's weights were "
        f"at most {counted(pipeline.most_staleness, 'update')} old, "
        f"{pipeline.mean_staleness:.1f} on average."
    )


def training_page(
    training: Training,
    warnings: Sequence[Finding],
    gallery: Sequence[GalleryItem],
    *,
    has_onnx: bool,
) -> str:
    audit, shown = training.audit, changes(training)
    model, norm = audit.model, audit.settings.norm
    eps = _main(shown, training).eps if shown[1:] else 0.0
    return render(
        "commands/train/page.html",
        training=training,
        brackets=brackets,
        smoothing_statement=smoothing_statement,
        headline=training_headline(training),
        eps=eps,
        eps_meaning=eps and explain_eps(eps, norm, channels=model.channels, size=model.size),
        norm=norm,
        warnings=warnings,
        changes=shown,
        views=[
            [(f"Eps {name}", scores) for name, scores in attacked_scores(each)]
            for each in (training.before, audit)
            if each.detection
        ],
        held_out=held_out_chart(training),
        losses=loss_charts(training),
        gallery=gallery,
        has_onnx=has_onnx,
        pipeline=training.pipeline and pipeline_summary(training.pipeline),
    )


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
    return f"{percent(side.count, side.total)} before{unsettled}"
