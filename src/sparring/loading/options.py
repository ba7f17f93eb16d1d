"""What each way of opening a model is told."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch
from pydantic import ConfigDict

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes
from sparring.options.shared import ModelOptions

Shape = tuple[int, int, int]  # channels, height, width


class LoadOptions(ModelOptions):
    """With files and devices as objects, and with what the data says."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    weights: Path | None  # type: ignore[assignment]
    device: torch.device | None  # type: ignore[assignment]
    classes: Classes | None = None
    seed: int = 0
    data_shape: Shape | None = None
    data_classes: Classes | None = None
    read_classes: Callable[[], Classes | None] = lambda: None  # the same, where that may be slow
    data_labels: str | None = None  # their kind
    data_sizes: Callable[[], Iterable[tuple[int, int]]] | None = None
    fits_head: bool = False  # whether `weights` come from training, which may replace the head
    saved_config: Mapping[str, object] | None = None  # of the network that `weights` come from

    @property
    def change_the_model(self) -> bool:
        names = ModelOptions.offered().keys() - {"device"}
        return any(getattr(self, name) not in (None, False) for name in names)

    def refuse_weights(self, kind: str) -> None:
        if self.weights is not None:
            raise InputError(f"--weights cannot be used with {kind}, which holds its own. Drop it.")
