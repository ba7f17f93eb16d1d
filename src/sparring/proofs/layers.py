"""What every layer of a bounded network offers, and the layers that are linear.

Values have the batch in front, and shapes leave it out. Constants have a batch of 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core.layouts import channels_first, needs_channels_first
from sparring.proofs.rows import Pair, Rows

ROUNDOFF = 2.0**-24  # float32's
# Roundings beyond those of a layer's own sum. They cover a runtime that folds BatchNorm into a
# convolution or divides by a reciprocal, and the float64 in which bounds are computed.
_SPARE = 8
_UNDERFLOW, _OVERFLOW = 1e-30, 1e37

Reweigh = Callable[[Tensor], Tensor]


class Box(NamedTuple):
    lower: Tensor
    upper: Tensor

    @property
    def size(self) -> Tensor:
        return torch.maximum(self.lower.abs(), self.upper.abs())

    def widened(self, by: Tensor | None) -> "Box":
        return self if by is None else Box(self.lower - by, self.upper + by)

    def within(self, other: "Box") -> "Box":
        return Box(self.lower.maximum(other.lower), self.upper.minimum(other.upper))


@dataclass(frozen=True, kw_only=True)
class Layer:
    sources: tuple[int, ...]  # places of earlier layers
    shape: tuple[int, ...]
    pointwise: ClassVar[bool] = False  # each value depends only on its own place in the sources

    def __call__(self, *values: Tensor) -> Tensor:
        raise NotImplementedError

    def interval(self, *boxes: Box) -> Box:
        """In exact arithmetic. This serves any layer that never falls as its input rises."""
        return Box(self(*(box.lower for box in boxes)), self(*(box.upper for box in boxes)))

    def rounding(self, *boxes: Box) -> Tensor | None:
        """How far float32 may stray from the exact result; None if not at all."""
        return None

    def stretch(self, boxes: list[Box], centres: list[Tensor], changes: list[Tensor]) -> Tensor:
        """For a pointwise layer, the most that it moves if its sources leave their centres so."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Affine(Layer):
    bias: Tensor | None = None
    bias_size: Tensor | None = None  # of its terms, where it is a difference

    @property
    def terms(self) -> int:
        """In the sum for one value."""
        return 1

    def linear(self, values: list[Tensor], reweigh: Reweigh) -> Tensor:
        """Without the bias, and with each weight passed through `reweigh`."""
        raise NotImplementedError

    def pull(self, rows: Rows, shapes: list[tuple[int, ...]]) -> list[Rows]:
        """The same functions, less the bias, as rows on each of the sources."""
        raise NotImplementedError

    def __call__(self, *values: Tensor) -> Tensor:
        result = self.linear(list(values), lambda weight: weight)
        return result if self.bias is None else result + self.bias

    def rounding(self, *boxes: Box) -> Tensor | None:
        """The worst case over all orders of summing: n u / (1 - n u) of the terms' sizes."""
        size = self.linear([box.size for box in boxes], torch.abs)
        if self.bias is not None:
            size = size + (self.bias.abs() if self.bias_size is None else self.bias_size)
        share = (self.terms + _SPARE) * ROUNDOFF
        error = size * (share / (1 - share) if share < 1 else torch.inf) + _UNDERFLOW
        return error.masked_fill(size > _OVERFLOW, torch.nan)

    def stretch(self, boxes: list[Box], centres: list[Tensor], changes: list[Tensor]) -> Tensor:
        return self.linear(changes, torch.abs)


@dataclass(frozen=True, kw_only=True)
class Weighted(Affine):
    """One source, and weights of either sign."""

    weight: Tensor

    def interval(self, *boxes: Box) -> Box:
        ((lower, upper),) = boxes
        radius = (upper - lower) * 0.5
        middle = self(lower + radius)
        return Box(middle, middle).widened(self.linear([radius], torch.abs))


@dataclass(frozen=True, kw_only=True)
class Scale(Weighted):
    pointwise = True

    def linear(self, values: list[Tensor], reweigh: Reweigh) -> Tensor:
        return values[0] * reweigh(self.weight)

    def pull(self, rows: Rows, shapes: list[tuple[int, ...]]) -> list[Rows]:
        return [rows.holding(rows.weights * rows.see(self.weight))]


@dataclass(frozen=True, kw_only=True)
class Dense(Weighted):
    @property
    def terms(self) -> int:
        return self.weight.shape[1]

    def linear(self, values: list[Tensor], reweigh: Reweigh) -> Tensor:
        return F.linear(values[0], reweigh(self.weight))

    def pull(self, rows: Rows, shapes: list[tuple[int, ...]]) -> list[Rows]:
        return [Rows(rows.whole().weights @ self.weight, shapes[0])]


@dataclass(frozen=True, kw_only=True)
class Conv(Weighted):
    stride: Pair
    padding: Pair
    dilation: Pair = (1, 1)
    groups: int = 1

    @property
    def terms(self) -> int:
        return self.weight[0].numel()

    def linear(self, values: list[Tensor], reweigh: Reweigh) -> Tensor:
        x, weight = values[0], reweigh(self.weight)
        if needs_channels_first(weight.shape[1], weight.shape[2:], self.stride):
            x, weight = channels_first(x), channels_first(weight)
        elif weight.shape[1] == 1:  # its layout is ambiguous, and results of two layouts add slowly
            weight = torch.empty_like(weight, memory_format=torch.channels_last).copy_(weight)
        return F.conv2d(x, weight, None, self.stride, self.padding, self.dilation, self.groups)

    def pull(self, rows: Rows, shapes: list[tuple[int, ...]]) -> list[Rows]:
        weights = F.conv_transpose2d(
            rows.weights, self.weight, None, self.stride, 0, 0, self.groups, self.dilation
        )
        return [rows.before(weights, shapes[0], self.stride, self.padding)]


@dataclass(frozen=True, kw_only=True)
class Sum(Affine):
    pointwise = True

    def linear(self, values: list[Tensor], reweigh: Reweigh) -> Tensor:
        return values[0] + values[1]

    def pull(self, rows: Rows, shapes: list[tuple[int, ...]]) -> list[Rows]:
        return [rows, rows]


@dataclass(frozen=True, kw_only=True)
class Pool(Affine):
    """A mean or a sum over any part of the values, by the model's own operator."""

    function: Callable[[Tensor], Tensor]
    count: int  # the most values in one

    @property
    def terms(self) -> int:
        return self.count

    def linear(self, values: list[Tensor], reweigh: Reweigh) -> Tensor:
        return self.function(values[0])

    def pull(self, rows: Rows, shapes: list[tuple[int, ...]]) -> list[Rows]:
        weights = rows.whole().weights
        transposed = torch.func.vjp(self.function, weights.new_zeros(len(rows), *shapes[0]))[1]
        return [Rows(transposed(weights)[0], shapes[0])]


@dataclass(frozen=True, kw_only=True)
class Reshape(Affine):
    pointwise = True

    def linear(self, values: list[Tensor], reweigh: Reweigh) -> Tensor:
        return values[0].reshape(len(values[0]), *self.shape)

    def rounding(self, *boxes: Box) -> None:
        return None

    def pull(self, rows: Rows, shapes: list[tuple[int, ...]]) -> list[Rows]:
        return [Rows(rows.whole().weights.reshape(len(rows), *shapes[0]), shapes[0])]


@dataclass(frozen=True, kw_only=True)
class Gather(Affine):
    """Any slicing, padding, joining or reordering."""

    index: Tensor  # flat, into a zero followed by all the sources' values

    def linear(self, values: list[Tensor], reweigh: Reweigh) -> Tensor:
        count = len(values[0])
        flat = [values[0].new_zeros(count, 1), *(each.reshape(count, -1) for each in values)]
        return torch.cat(flat, 1)[:, self.index].view(count, *self.shape)

    def rounding(self, *boxes: Box) -> None:
        return None

    def pull(self, rows: Rows, shapes: list[tuple[int, ...]]) -> list[Rows]:
        weights = rows.whole().weights.reshape(len(rows), -1)
        sizes = [1, *(torch.Size(shape).numel() for shape in shapes)]
        parts = weights.new_zeros(len(rows), sum(sizes)).index_add(1, self.index, weights)
        return [
            Rows(part.reshape(len(rows), *shape), shape)
            for part, shape in zip(parts.split(sizes, 1)[1:], shapes, strict=True)
        ]
