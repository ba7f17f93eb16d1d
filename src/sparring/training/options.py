"""The length and the augmentation of a training."""

import math
from collections.abc import Sequence

from sparring.core.errors import require
from sparring.training.augmenting import AUGMENTATIONS
from sparring.training.feeding import Feed

_EPOCHS = 12
_FEWEST_STEPS = 1000  # a small set gets more epochs
_MOST_EPOCHS, _MOST_TUNING_EPOCHS = 100, 25  # for a new model, and for a trained one
_SMALLEST_BATCH, _TUNING_STEPS = 32, 16  # in each epoch


def check_augment(augment: Sequence[str]) -> None:
    for name in augment:
        require(name in AUGMENTATIONS, "--augment", name, f"{', '.join(AUGMENTATIONS)}; or none")


def tuning_batch(usual: int, images: int) -> int:
    """Halved on a small set, where a trained model would get too few steps to change."""
    while usual > _SMALLEST_BATCH and images < usual * _TUNING_STEPS:
        usual //= 2
    return usual


def planned_steps(
    feed: Feed, epochs: int | None, steps: int | None, *, tunes: bool = False, length: int = 1
) -> int:
    """A task's `length` gives a new model so many times the usual steps on a small set."""
    most = _MOST_TUNING_EPOCHS if tunes else _MOST_EPOCHS * length
    fewest = _FEWEST_STEPS * (1 if tunes else length)
    usual = min(max(_EPOCHS, math.ceil(fewest / feed.steps_per_epoch)), most)
    return steps or (epochs or usual) * feed.steps_per_epoch


def usual_augmentation(feed: Feed, steps: int, *, tunes: bool) -> list[str]:
    """It only pays once images repeat often. A flip may change a class, so it is never assumed."""
    return ["shift"] if steps > (20 if tunes else 40) * feed.steps_per_epoch else []
