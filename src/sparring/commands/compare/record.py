"""What a comparison's `report.json` and `samples.csv` hold."""

from dataclasses import dataclass
from typing import Literal

from sparring.report.detection_schema import Detection
from sparring.report.schema import (
    FORMAT,
    AuditSettings,
    DataFacts,
    Finding,
    ModelFacts,
    Norm,
    Record,
    Status,
)


class ComparedRun(Record):
    """One side of a comparison. `clean`, `robust` and `inconclusive` count paired images only."""

    name: str
    samples: int  # that the run audited, paired or not
    clean: int
    robust: list[int]  # for each of the comparison's eps
    inconclusive: list[int]
    certified: list[int] | None = None  # of `robust`; None where no proof was tried
    detection: Detection | None = None  # at the comparison's eps, on all of the run's own images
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


class Comparison(Record):
    """The content of a comparison's `report.json`."""

    format: int = FORMAT
    kind: Literal["compare"] = "compare"
    samples: int  # images common to all runs
    norm: Norm
    eps: list[float]  # shared by all runs, ascending
    runs: list[ComparedRun]  # the baseline first
    differences: list[Difference]  # for each later run: clean, then each eps
    warnings: list[Finding]


@dataclass(frozen=True, slots=True, kw_only=True)
class PairedRow:
    """A line of a comparison's `samples.csv`. The image is described as the baseline has it."""

    index: int
    eps: float
    label: int
    image: str
    label_name: str
    digest: str
    statuses: tuple[Status, ...]  # for each run
