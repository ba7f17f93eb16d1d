"""What the caller asked for, checked before any model is opened."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import torch

from sparring.core.errors import InputError, require
from sparring.core.preprocessing import Classes, FitName
from sparring.tasks.task import Task

Shape = tuple[int, int, int]  # channels, height, width

LARGEST_SIDE = 8192


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `load_model`."""

    weights: Path | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    size: tuple[int, int] | None
    channels: int | None
    classes: Classes | None
    device: torch.device | None
    task: str | Task | None = None
    fit: str | None = None
    seed: int
    data_shape: Shape | None
    data_classes: Classes | None
    data_sizes: Callable[[], Iterable[tuple[int, int]]] | None = None
    fits_head: bool = False  # whether `weights` come from training, which may replace the head
    saved_config: Mapping[str, object] | None = None  # of the network that `weights` come from

    def __post_init__(self) -> None:
        require(
            isinstance(self.task, Task) or self.task in (None, "classify", "detect"),
            "--task",
            self.task,
            "classify or detect",
        )
        fits = (None, *get_args(FitName))
        require(self.fit in fits, "--fit", self.fit, "letterbox, stretch or crop")
        _check_scale("--mean", self.mean)
        _check_scale("--std", self.std)
        if self.std is not None and min(self.std) <= 0:
            raise InputError(
                f"--std {_spelled(self.std)} must be above 0, as pixels are divided by it. "
                "Use 1 for no scaling."
            )
        if self.size is not None and (
            len(self.size) != 2 or not all(1 <= side <= LARGEST_SIDE for side in self.size)
        ):
            raise InputError(
                f"--size must be a height and a width from 1 to {LARGEST_SIDE}, not {self.size}."
            )
        if self.channels is not None and self.channels < 1:
            raise InputError(
                f"--channels must be 1 (grey), 3 (colour) or more, not {self.channels}."
            )

    @property
    def change_the_model(self) -> bool:
        given = (self.weights, self.mean, self.std, self.size, self.channels, self.classes)
        return any(option is not None for option in (*given, self.task, self.fit))

    def refuse_weights(self, kind: str) -> None:
        if self.weights is not None:
            raise InputError(f"--weights cannot be used with {kind}, which holds its own. Drop it.")


def _check_scale(flag: str, values: Sequence[float] | None) -> None:
    if values is None:
        return
    if len(values) == 0 or not all(math.isfinite(value) for value in values):
        raise InputError(f"{flag} needs one finite number, or one for each channel.")
    if max(abs(value) for value in values) > 1.5:
        raise InputError(
            f"{flag} {_spelled(values)} looks like a 0-255 scale, but pixels are in [0, 1]. "
            f"Divide by 255: {flag} {_spelled([value / 255 for value in values])}"
        )


def _spelled(values: Sequence[float]) -> str:
    return ",".join(f"{value:.4g}" for value in values)
