"""`--smooth`: the smoothed classifier's answer for each image, and what the answers add up to."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sparring.attacks.meter import OutOfTime
from sparring.attacks.oracle import Oracle
from sparring.options.search import AuditSettings
from sparring.proofs.randomised import ABSTAINS, radius_of, smoothed_answers
from sparring.report.schema import Finding, Row, Smoothed
from sparring.search.stage_log import StageLog
from sparring.tasks.classification import predict

_RADII = (0.5, 1.0, 1.5, 2.0, 3.0)  # in sigmas, where no eps is given


def smoothed_columns(
    x: Tensor, keys: Tensor, model: Oracle, settings: AuditSettings, stage_log: StageLog
) -> list[dict[str, Any]]:
    """For each image, its columns of `samples.csv`. They are empty if the time runs out."""
    sigma, draws, risk = settings.smooth, settings.smooth_draws, settings.smooth_risk
    if sigma is None or draws is None or risk is None:
        return [{}] * len(x)

    def classify(points: Tensor) -> Tensor:
        stage_log.meter.require_time()
        return predict(model.scores(points))

    stage_log.add("smoothing", "tried", len(x))
    try:
        with stage_log.stage("smoothing"):
            size = stage_log.meter.batch_size or len(x)
            answers = smoothed_answers(
                classify, x, keys, sigma=sigma, draws=draws, risk=risk, batch_size=size
            )
    except OutOfTime:
        stage_log.add("unfinished", "smoothing", 1)
        return [{}] * len(x)
    return [{"smoothed": answer, "radius": radius} for answer, radius in answers]


def smoothed_in(samples: Sequence[Row], settings: AuditSettings) -> Smoothed | None:
    """From one row for each image."""
    sigma, draws, risk = settings.smooth, settings.smooth_draws, settings.smooth_risk
    if sigma is None or draws is None or risk is None:
        return None
    proved = [row.radius or 0.0 for row in samples if row.smoothed == row.label]
    largest = radius_of(draws, draws, sigma, risk) or 0.0
    usual = [round(sigma * each, 12) for each in _RADII if sigma * each < largest]
    radii = [eps for eps in settings.eps if eps] or usual
    return Smoothed(
        correct=len(proved),
        abstained=sum(row.smoothed == ABSTAINS for row in samples),
        radii=radii,
        certified=[sum(each > radius for each in proved) for radius in radii],
        mean_radius=sum(proved) / len(samples) if samples else None,
        largest_radius=largest,
    )


def smoothing_warnings(smoothed: Smoothed | None, clean: int) -> list[Finding]:
    if smoothed is None:
        return []
    warnings = []
    if max(smoothed.radii, default=0) >= smoothed.largest_radius:
        message = (
            f"With this noise and this many draws no radius over {smoothed.largest_radius:.3g} can "
            "be certified, whatever the model. Raise --smooth or --smooth-draws."
        )
        warnings.append(Finding(code="radius-out-of-reach", message=message))
    if clean >= 10 and smoothed.correct < clean / 2:
        message = (
            "The noise costs the model over half of its right answers. Lower --smooth, or train "
            "the model with --recipe noise."
        )
        warnings.append(Finding(code="noise-too-strong", message=message))
    return warnings
