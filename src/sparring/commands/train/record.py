"""What a training run's `report.json` holds."""

from typing import Annotated, Literal

from pydantic import Field

from sparring.commands.audit.record import Audit
from sparring.options.training import TrainSettings
from sparring.report.record import Of, Record, RunRecord
from sparring.report.schema import DataFacts, Finding
from sparring.training.record import Check


class StageFacts(Record):
    rank: int
    steps: float  # of the attack, for a batch on average, as last divided
    busy: float | None  # its share of the training's time; None in a run too short to time


class PipelineFacts(Record):
    """Staleness counts the updates between the weights that attacked a batch and its own."""

    stages: list[StageFacts]  # as a batch meets them; the last also trains
    sync_every: int
    mean_staleness: float
    most_staleness: int


class HoldoutFacts(Record):
    """How `--holdout-by` divided the training data. It names no group."""

    column: str
    groups: dict[str, int]  # in "training", and in "held-out" and "test" if cut from that data
    sha256: str  # of which images each part has


class OwnTestPart(Record):
    """The images that were kept out of training for the audit, as the data has no test split."""

    positions: list[Annotated[int, Field(ge=0)]]  # in the data
    sha256: str  # of their pixels


class TrainingData(Record):
    """Enough to know a training's data again as a whole, and none of its images alone."""

    version: Literal[1] = 1
    sha256: str  # of the sample that `limit` and `seed` choose
    limit: int | None
    seed: int
    available: int
    trained_on: int
    test_part: str | None = None  # the hash of the images that were kept aside


class WholeTest(Record):
    """With no attack, on all the test images, where the audits took only a sample."""

    samples: int
    clean_before: Annotated[int, Of("samples")]
    clean: Annotated[int, Of("samples")]
    metrics_before: dict[str, float]
    metrics: dict[str, float]


class Training(RunRecord):
    """The content of a training run's `report.json`."""

    kind: Literal["train"] = "train"
    steps: int  # taken, the skipped ones included
    resumed_from_step: int | None
    images_per_second: float  # without start-up, compilation, checkpoints and evaluation
    seconds: float  # all of it, over every stretch of a resumed run
    skipped_steps: Annotated[int, Of("steps")]  # not finite
    kept_step: Annotated[int, Of("steps")]  # the check whose weights were saved
    training_samples: int
    validation_samples: int  # 0 where the data is too small to hold any out
    holdout: HoldoutFacts | None = None
    test_part: OwnTestPart | None = None
    checks: list[Check]
    pipeline: PipelineFacts | None = None
    before: Audit  # of the starting weights, on the same images as `audit`
    audit: Audit  # of the saved weights, on the test data
    whole_test: WholeTest | None = None
    warnings: list[Finding]  # of the training; each audit has its own
    data: DataFacts  # of the training data
    settings: TrainSettings
    command: str | None

    def check(self) -> None:
        if not (self.before.results and self.audit.results):
            raise ValueError("its audits have no eps")
