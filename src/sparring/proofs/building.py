"""Putting a network together, a layer at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from sparring.proofs.layers import Gather, Layer, Scale
from sparring.proofs.tracing import ROWS, Unsupported

MIXES = "it mixes the images of a batch, or moves the batch from the front"


@dataclass(frozen=True)
class Value:
    """The output of a layer, by its place. Any other argument of an operator is a constant."""

    place: int
    shape: tuple[int, ...]


class Builder:
    def __init__(
        self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, batch: Tensor | None
    ) -> None:
        self.layers = [Layer(sources=(), shape=shape)]
        self.dtype, self.device = dtype, device
        self.name, self.shape = "", shape  # of the operator at hand, and of its result
        self._clean = None if batch is None else [batch]  # each layer's values, as far as needed

    def add(self, kind: Callable[..., Layer], *sources: Value, **fields: Any) -> Value:
        """Unless it is given a shape, the layer has that of the operator's result."""
        fields.setdefault("shape", self.shape)
        self.layers.append(kind(sources=tuple(each.place for each in sources), **fields))
        return Value(len(self.layers) - 1, fields["shape"])

    def refuse(self, how: str = "") -> NoReturn:
        raise Unsupported(f"there are no bounds for its operation '{self.name}'{how}")

    def tensor(self, constant: object) -> Tensor:
        if isinstance(constant, Value):
            self.refuse(" with weights that depend on the image")
        return torch.as_tensor(constant, dtype=self.dtype, device=self.device)

    def lined_up(self, constant: object) -> Tensor:
        """A constant that broadcasts against the result, with a batch of 1."""
        tensor = self.tensor(constant)
        tensor = tensor.reshape((1,) * (1 + len(self.shape) - tensor.ndim) + tensor.shape)
        if len(tensor) > 1 and not (tensor[:1] == tensor).all():
            raise Unsupported(MIXES)
        return tensor[:1]

    def scaled(self, x: Value, weight: object = 1.0, bias: object = None, **more: Any) -> Value:
        bias = None if bias is None else self.lined_up(bias)
        return self.add(Scale, self.expanded(x), weight=self.lined_up(weight), bias=bias, **more)

    def expanded(self, x: Value) -> Value:
        if x.shape == self.shape:
            return x
        return self.moved([x], lambda values: values[0].expand(ROWS, *self.shape))

    def moved(self, sources: Sequence[Value], move: Callable[[list[Tensor]], Tensor]) -> Value:
        """Learn what an operator that only moves values does, by giving it their places."""
        sizes = [math.prod(each.shape) for each in sources]
        count = sum(sizes)
        places = torch.arange(1, ROWS * count + 1, dtype=torch.float64, device=self.device)
        parts = zip(places.view(ROWS, count).split(sizes, 1), sources, strict=True)
        numbered = [part.reshape(ROWS, *source.shape).contiguous() for part, source in parts]
        filling = move([torch.zeros_like(each) for each in numbered])
        if not filling.isfinite().all():
            self.refuse(" with an infinite filling")
        index = (move(numbered) - filling).reshape(ROWS, -1).long()
        if index[0].max() > count or not index[1].equal(index[0] + count * (index[0] > 0)):
            raise Unsupported(MIXES)
        if not filling[0].equal(filling[1]):
            raise Unsupported(MIXES)
        bias = self.tensor(filling[:1]) if filling.any() else None
        return self.add(Gather, *sources, index=index[0], bias=bias, shape=tuple(filling.shape[1:]))

    def in_training(self, x: Value) -> Tensor | None:
        """The values of the batch that is being trained on, if there is one."""
        if self._clean is None:
            return None
        for layer in self.layers[len(self._clean) : x.place + 1]:
            self._clean.append(layer(*(self._clean[source] for source in layer.sources)))
        return self._clean[x.place]
