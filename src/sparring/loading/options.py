"""What each way of opening a model is told."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from sparring.core.errors import InputError, require
from sparring.core.preprocessing import Classes
from sparring.tasks.task import Task

Shape = tuple[int, int, int]  # channels, height, width


@dataclass(frozen=True, kw_only=True)
class Options:
    """The values of `ModelOptions`, which has checked them, and what the data says."""

    weights: Path | None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    size: tuple[int, int] | None = None
    channels: int | None = None
    classes: Classes | None = None
    device: torch.device | None
    task: str | Task | None = None
    fit: str | None = None
    seed: int = 0
    data_shape: Shape | None = None
    data_classes: Classes | None = None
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

    @property
    def change_the_model(self) -> bool:
        given = (self.weights, self.mean, self.std, self.size, self.channels, self.classes)
        return any(option is not None for option in (*given, self.task, self.fit))

    def refuse_weights(self, kind: str) -> None:
        if self.weights is not None:
            raise InputError(f"--weights cannot be used with {kind}, which holds its own. Drop it.")
