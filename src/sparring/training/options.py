"""The options that every training has, checked before any work."""

import math
from collections.abc import Sequence

from sparring.core.errors import flag_of, require, require_counts
from sparring.training.augmenting import AUGMENTATIONS
from sparring.training.feeding import Feed
from sparring.training.updating import PRECISIONS, StepOptions

_EPOCHS = 12
_FEWEST_STEPS, _MOST_EPOCHS = 1000, 100  # a small set gets more epochs


def check_options(step_options: StepOptions, augment: Sequence[str], **counts: int | None) -> None:
    require_counts(**{flag_of(name): count for name, count in counts.items()})
    require_counts(**{"--accumulate": step_options.accumulate})
    require(
        None in (counts["epochs"], counts["steps"]),
        "--steps",
        counts["steps"],
        "it or --epochs, not both",
    )
    clip = step_options.clip
    require(clip is None or 0 < clip < math.inf, "--clip", clip, "a length above 0")
    require(
        step_options.precision in PRECISIONS,
        "--precision",
        step_options.precision,
        "fp32, bf16 or fp16",
    )
    for name in augment:
        require(name in AUGMENTATIONS, "--augment", name, f"{', '.join(AUGMENTATIONS)}; or none")


def planned_steps(feed: Feed, epochs: int | None, steps: int | None) -> int:
    usual = min(max(_EPOCHS, math.ceil(_FEWEST_STEPS / feed.steps_per_epoch)), _MOST_EPOCHS)
    return steps or (epochs or usual) * feed.steps_per_epoch


def usual_augmentation(feed: Feed, steps: int) -> list[str]:
    """It only pays once images repeat often. A flip may change a class, so it is never assumed."""
    return ["shift"] if steps > 40 * feed.steps_per_epoch else []
