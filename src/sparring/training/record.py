"""What a training records as it goes."""

from typing import Annotated, Any

from pydantic import Field

from sparring.report.record import Of, Record

_HELD_OUT = Of("validation_samples")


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
