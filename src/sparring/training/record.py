"""What a training run's `report.json` holds."""

from typing import Literal

from sparring.report.schema import FORMAT, Audit, DataFacts, Finding, Record


class TrainSettings(Record):
    """As the run used them, with every default filled in."""

    recipe: str
    eps: float  # 0 where a natural run was given none
    norm: Literal["linf", "l2"] = "linf"
    steps: int  # planned
    batch_size: int  # over all ranks
    learning_rate: float | None  # the peak; None for a recipe that brings its own optimisers
    area: float | None = None  # of the patch, for the recipe of that name
    smooth: float | None = None  # the noise of the recipe of that name, and of the audits
    certify: bool = False  # whether the audits try proofs
    attack_steps: int | None = None
    clean_share: float | None = None
    augment: list[str]
    resize: int | None = None  # the side of the square that training took windows from
    average: bool = True
    freeze: list[str]
    new_head: bool = False
    accumulate: int = 1
    clip: float | None = None
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    compile: bool = False
    patience: int | None = None
    limit: int | None = None
    seed: int = 0
    device: str = "cpu"
    ranks: int = 1


class Check(Record):
    """The held-out images after some steps: at the start, after each epoch, and at the end."""

    step: int
    clean: int  # of `Training.validation_samples`
    robust: int | None  # under multi-step PGD, which is weaker than the audit; None with no eps
    losses: dict[str, float | None]  # each network's mean since the last check; None if not finite
    certified: int | None = None  # by intervals, for the certified recipe
    under_noise: int | None = None  # right under one draw, for the noise recipe
    # A detector has these, and its `clean` is 0.
    ap50: float | None = None
    ap50_attacked: float | None = None  # by a few steps; None with no eps


class StageFacts(Record):
    rank: int
    steps: int  # of the attack
    busy: float | None  # its share of the training's time; None in a run too short to time


class PipelineFacts(Record):
    """Staleness counts the updates between the weights that attacked a batch and its own."""

    stages: list[StageFacts]  # as a batch meets them; the last also trains
    sync_every: int
    mean_staleness: float
    most_staleness: int


class Training(Record):
    """The content of a training run's `report.json`."""

    format: int = FORMAT
    kind: Literal["train"] = "train"
    steps: int  # taken, the skipped ones included
    resumed_from_step: int | None
    images_per_second: float  # without start-up, compilation, checkpoints and evaluation
    seconds: float  # all of it, over every stretch of a resumed run
    skipped_steps: int  # not finite
    kept_step: int  # the check whose weights were saved
    training_samples: int
    validation_samples: int  # 0 where the data is too small to hold any out
    checks: list[Check]
    pipeline: PipelineFacts | None = None
    before: Audit  # of the starting weights, on the same images as `audit`
    audit: Audit  # of the saved weights, on the test data
    warnings: list[Finding]  # of the training; each audit has its own
    data: DataFacts  # of the training data
    settings: TrainSettings
    command: str | None
