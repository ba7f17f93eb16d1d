"""What a training records as it goes."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sparring.report.record import Of, Record

_HELD_OUT = Of("validation_samples")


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

    step: Annotated[int, Of("steps")]
    clean: Annotated[int, _HELD_OUT]
    robust: Annotated[int | None, _HELD_OUT]  # under PGD, weaker than the audit; None with no eps
    losses: dict[str, float | None]  # each network's mean since the last check; None if not finite
    certified: Annotated[int | None, _HELD_OUT] = None  # by intervals, for the certified recipe
    under_noise: Annotated[int | None, _HELD_OUT] = None  # in one draw, for the noise recipe
    # A graded task's, with no attack and under a few steps of one. Its `clean` may then be 0.
    metrics: dict[str, float] = Field(default_factory=dict)
    attacked_metrics: dict[str, float] = Field(default_factory=dict)
    ap50: float | None = Field(default=None, exclude=True)  # only in older files
    ap50_attacked: float | None = Field(default=None, exclude=True)

    def model_post_init(self, context: Any, /) -> None:
        for name, metrics in (("ap50", self.metrics), ("ap50_attacked", self.attacked_metrics)):
            if (value := vars(self)[name]) is not None:
                metrics["ap50"], vars(self)[name] = value, None
