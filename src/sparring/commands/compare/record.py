"""What a comparison's `report.json` and `samples.csv` hold."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from sparring.options.search import AuditSettings, Norm
from sparring.report.policy import Verdict
from sparring.report.record import Of, Per, Record, RunRecord
from sparring.report.schema import DataFacts, Finding, ModelFacts, Status
from sparring.report.text import share_of
from sparring.report.wording import attack_name
from sparring.tasks.presentation import View
from sparring.tasks.record import TaskRecord


class ComparedRun(TaskRecord):
    """One side of a comparison. `clean`, `robust` and `inconclusive` count paired images only.

    The task's figures are on all of the run's own images.
    """

    name: str
    samples: int  # that the run audited, paired or not
    clean: Annotated[int, Of("paired")]
    robust: Annotated[list[int], Per("levels"), Of("paired")]  # at each shared eps
    inconclusive: Annotated[list[int], Per("levels"), Of("paired")]
    certified: Annotated[list[int] | None, Per("levels"), Of("robust")] = None  # None if not tried
    attacked_metrics: Annotated[list[dict[str, float]], Per("levels")] = Field(default_factory=list)
    model: ModelFacts
    data: DataFacts
    settings: AuditSettings
    command: str | None
    versions: dict[str, str]
    created: str


class Difference(Record):
    """One later run against the baseline, on the paired images."""

    run: str
    eps: float | None  # None for clean accuracy
    gained: int  # images that count for this run and not for the baseline
    lost: int
    interval: tuple[float, float]  # 95%, around (gained - lost) / samples


class Comparison(RunRecord):
    """The content of a comparison's `report.json`."""

    kind: Literal["compare"] = "compare"
    samples: int  # images common to all runs
    norm: Norm
    eps: list[float]  # shared by all runs, ascending
    runs: list[ComparedRun]  # the baseline first
    differences: list[Difference]  # for each later run: clean, then each eps
    warnings: list[Finding]
    policy: Verdict | None = None

    @property
    def levels(self) -> list[float]:
        return self.eps

    @property
    def paired(self) -> int:
        return self.samples

    def views(self, run: ComparedRun) -> list[View]:
        """With no attack, and at each eps."""
        total = self.samples * (run.samples == self.samples)  # or the counts are of other images
        views = [View("No attack", run.metrics, right=share_of(run.clean, total))]
        levels = zip(self.eps, run.attacked_metrics, run.robust, run.inconclusive, strict=False)
        for level, (eps, metrics, robust, unsettled) in enumerate(levels):
            right = share_of(min(robust + unsettled, run.clean), total)
            views.append(View(attack_name(eps, self.norm), metrics, level, eps, right=right))
        return views

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        for run in self.runs:
            run.attacked_metrics.extend({} for _ in self.eps * (not run.attacked_metrics))
            run.derive_metrics(self.views(run))

    def check(self) -> None:
        expected = [(run.name, at) for run in self.runs[1:] for at in [None, *self.eps]]
        stated = [(item.run, item.eps) for item in self.differences]
        if not (expected and self.eps and self.samples) or stated != expected:
            raise ValueError("it does not have a count for each run and eps")


@dataclass(frozen=True, slots=True, kw_only=True)
class PairedRow:
    """A line of a comparison's `samples.csv`. The image is described as the baseline has it."""

    index: int
    eps: float
    label: int
    image: str
    label_name: str
    digest: str
    statuses: tuple[Status, ...]  # a column `status:NAME` for each run
