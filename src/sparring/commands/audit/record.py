"""What an audit's `report.json` holds."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from sparring.options.search import AuditSettings
from sparring.report.policy import Verdict
from sparring.report.record import Of, Per, RunRecord
from sparring.report.schema import (
    STANDING,
    Advice,
    AttackTally,
    ClassTally,
    CorruptionTally,
    Cost,
    DataFacts,
    Finding,
    Group,
    ModelFacts,
    Result,
    Row,
    SmallestPerturbations,
    Smoothed,
    WorstPose,
)
from sparring.report.text import share_of
from sparring.report.wording import attack_name
from sparring.tasks.presentation import View
from sparring.tasks.record import TaskRecord


class Audit(TaskRecord, RunRecord):
    """The content of an audit's `report.json`."""

    kind: Literal["audit"] = "audit"
    samples: int  # images audited
    clean: Annotated[int, Of("samples")]  # those that are right with no attack
    results: Annotated[list[Result], Per("levels")]  # by ascending eps
    errors: dict[str, float] = Field(default_factory=dict)  # of `metrics`, as in each result
    cost: Cost
    warnings: list[Finding]
    attacks: list[AttackTally]  # for each stage of the search
    classes: list[ClassTally]
    smallest: SmallestPerturbations | None = None  # with `minimal`
    pose: WorstPose | None = None  # with `rotate` or `shift`
    corruptions: list[CorruptionTally] | None = None
    smoothed: Smoothed | None = None  # with `smooth`
    groups: list[Group] = Field(default_factory=list)  # by column, each from its worst up
    policy: Verdict | None = None
    advice: list[Advice] = Field(default_factory=list)
    model: ModelFacts
    data: DataFacts
    settings: AuditSettings
    command: str | None  # repeats the run; None where the model or data were Python objects
    versions: dict[str, str]
    created: str  # ISO 8601, UTC

    @property
    def levels(self) -> list[float]:
        return self.settings.eps

    def as_group(self) -> Group:
        """Its figures on all the images."""
        own = {name: value for name, value in self if name in Group.model_fields}
        return Group(**own, skipped=self.data.skipped, trained_on=self.data.trained_on)

    def every_view(self) -> list[View]:
        views = [View("No attack", self.metrics, right=share_of(self.clean, self.samples))]
        for level, each in enumerate(self.results):
            title, right = attack_name(each.eps, each.norm), self.clean - each.broken
            views.append(
                View(title, each.metrics, level, each.eps, right=share_of(right, self.samples))
            )
        return views

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        for tally in self.corruptions or ():
            if not tally.metrics:  # as before they were stored, when only classifiers had any
                tally.metrics.extend({"accuracy": n / (self.samples or 1)} for n in tally.correct)

    def check(self) -> None:
        asked = (self.settings.smooth, self.settings.smooth_draws, self.settings.smooth_risk)
        if self.smoothed and None in asked:
            raise ValueError("it has only a part of its smoothing's figures")

    def adds_up(self, rows: Sequence[Row]) -> bool:
        at_eps = Counter(row.eps for row in rows)
        counts = Counter((row.eps, row.status) for row in rows)
        sizes = Counter(key for row in rows for key in row.group_keys())
        stated = {(g.column, g.value): g.samples * (len(self.results) or 1) for g in self.groups}
        return (
            sizes == Counter(stated)
            and len(rows) == self.samples * (len(self.results) or 1)
            and len({(row.index, row.eps) for row in rows}) == len(rows)
            and len({row.index for row in rows}) == self.samples
            and all(
                at_eps[result.eps] == self.samples
                and sum(counts[result.eps, status] for status in STANDING) == result.robust
                and counts[result.eps, "inconclusive"] == result.inconclusive
                and result.certified in (None, counts[result.eps, "certified"])
                for result in self.results
            )
        )
