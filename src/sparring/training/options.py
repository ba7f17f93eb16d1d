"""The length and the augmentation of a training."""

import math
from collections.abc import Sequence

from sparring.core.errors import require
from sparring.training.augmenting import AUGMENTATIONS
from sparring.training.feeding import Feed

_EPOCHS = 12
_FEWEST_STEPS, _MOST_EPOCHS = 1000, 100  # a small set gets more epochs


def check_augment(augment: Sequence[str]) -> None:
    for name in augment:
        require(name in AUGMENTATIONS, "--augment", name, f"{', '.join(AUGMENTATIONS)}; or none")


def planned_steps(feed: Feed, epochs: int | None, steps: int | None) -> int:
    usual = min(max(_EPOCHS, math.ceil(_FEWEST_STEPS / feed.steps_per_epoch)), _MOST_EPOCHS)
    return steps or (epochs or usual) * feed.steps_per_epoch


def usual_augmentation(feed: Feed, steps: int) -> list[str]:
    """It only pays once images repeat often. A flip may change a class, so it is never assumed."""
    return ["shift"] if steps > 40 * feed.steps_per_epoch else []
