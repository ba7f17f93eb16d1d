"""A traced model as a list of layers that can be bounded."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from sparring.proofs.layers import Layer

Ending = Literal["softmax", "log", "sigmoid"] | None


@dataclass(frozen=True)
class Network:
    layers: list[Layer]  # the images first and the scores last
    # What the model does after that, which keeps the order of the scores: the logarithm of a
    # softmax, a logarithm alone, or the log-odds of a sigmoid.
    ending: Ending = None

    def __call__(self, x: Tensor) -> Tensor:
        values = [x]
        for layer in self.layers[1:]:
            values.append(layer(*(values[source] for source in layer.sources)))
        return values[-1]

    @cached_property
    def entry(self) -> int:
        """The last layer at which each value still depends on one pixel, and that all paths cross.

        What comes before it, such as normalisation or a tone curve, only reshapes the ball.
        """
        entry = 0
        for place, layer in enumerate(self.layers[1:], 1):
            if not layer.pointwise:
                break
            if all(min(later.sources) >= place for later in self.layers[place + 1 :]):
                entry = place
        return entry

    @cached_property
    def values(self) -> int:
        """In all the layers, for one image."""
        return sum(torch.Size(layer.shape).numel() for layer in self.layers)

    def in_float32(self) -> "Network":
        def converted(layer: Layer) -> Layer:
            own = {field.name: getattr(layer, field.name) for field in fields(layer)}
            floats: dict[str, Any] = {
                name: value.float()
                for name, value in own.items()
                if isinstance(value, Tensor) and value.is_floating_point()
            }
            return replace(layer, **floats)

        return Network([converted(layer) for layer in self.layers], self.ending)
