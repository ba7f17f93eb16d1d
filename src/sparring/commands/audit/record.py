"""What an audit's `report.json` holds."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

from sparring.report.record import Of, Per, RunRecord
from sparring.report.schema import (
    STANDING,
    AttackTally,
    AuditSettings,
    ClassTally,
    CorruptionTally,
    Cost,
    DataFacts,
    Finding,
    ModelFacts,
    Result,
    Row,
    SmallestPerturbations,
    Smoothed,
    WorstPose,
)
from sparring.tasks.record import TaskRecord


class Audit(TaskRecord, RunRecord):
    """The content of an audit's `report.json`."""

    kind: Literal["audit"] = "audit"
    samples: int
    clean: Annotated[int, Of("samples")]
    results: Annotated[list[Result], Per("levels")]  # by ascending eps
    cost: Cost
    warnings: list[Finding]
    attacks: list[AttackTally]
    classes: list[ClassTally]
    smallest: SmallestPerturbations | None = None
    pose: WorstPose | None = None
    corruptions: list[CorruptionTally] | None = None
    smoothed: Smoothed | None = None
    model: ModelFacts
    data: DataFacts
    settings: AuditSettings
    command: str | None  # repeats the run; None where the model or data were Python objects
    versions: dict[str, str]
    created: str  # ISO 8601, UTC

    @property
    def levels(self) -> list[float]:
        return self.settings.eps

    def check(self) -> None:
        asked = (self.settings.smooth, self.settings.smooth_draws, self.settings.smooth_risk)
        if self.smoothed and None in asked:
            raise ValueError("it has only a part of its smoothing's figures")

    def adds_up(self, rows: Sequence[Row]) -> bool:
        at_eps = Counter(row.eps for row in rows)
        counts = Counter((row.eps, row.status) for row in rows)
        return len(rows) == self.samples * (len(self.results) or 1) and all(
            at_eps[result.eps] == self.samples
            and sum(counts[result.eps, status] for status in STANDING) == result.robust
            and counts[result.eps, "inconclusive"] == result.inconclusive
            and result.certified in (None, counts[result.eps, "certified"])
            for result in self.results
        )
