"""Feeding N x C x H x W images to a graph that declares some other input."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from sparring.core.errors import InputError
from sparring.loading.detectors.heads import final_boxes
from sparring.loading.options import Shape

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_MOST_VALUES = 2**30

Axes = tuple[int | None, ...]  # None stands for an axis of any length


@dataclass(frozen=True)
class Placement:
    """How images of one shape fill a graph's input."""

    dims: tuple[int, ...]  # of one image
    channels_last: bool
    batched: bool


@dataclass(frozen=True)
class Layout:
    """A graph's input. Axes of length 1 may stand anywhere, and the batch's may be absent."""

    dims: Axes
    dtype: torch.dtype
    interleaved: bool | None = None  # whether a flat input has its channels last, if that is known

    @classmethod
    def declared(cls, dims: Sequence[int | None], dtype: torch.dtype | None) -> "Layout":
        if dtype is None or dtype not in (*_FLOATS, torch.uint8):
            raise InputError(
                "The model's input is neither floating-point nor uint8, so it is not an image. "
                "Export the classifier with a float32 input."
            )
        layout = cls(tuple(dims), dtype)
        if math.prod(n or 1 for n in dims) > _MOST_VALUES:
            raise InputError(f"The model's input, {dims}, is too large for a batch of images.")
        if not layout._readings():
            raise InputError(
                f"The model's input has {len(dims)} axes, so it is not a batch of images. "
                "Export the classifier with an N x C x H x W input."
            )
        return layout

    @property
    def order(self) -> Literal["flat", "known"]:
        """'flat' where nothing says how a colour image's values are ordered."""
        is_flat = len(_long(self._readings()[0][0])) == 1
        return "flat" if is_flat and self.interleaved is None else "known"

    def shapes(self) -> list[Shape]:
        """The images that the input suggests: its own shape, or the squares of a flat one."""
        shapes: list[Shape] = []
        for axes, _ in self._readings():
            long = _long(axes)
            sizes = [(high, wide) for high, wide in itertools.pairwise(long) if high and wide]
            if len(long) < 3 and None not in long:
                sizes = [(math.isqrt(n // c),) * 2 for n in long if n for c in (1, 3)] + sizes
            counts = (3, 1, long[0] or 3) if 3 in long or len(long) == 3 else (1, 3)
            shapes += [(channels, *size) for channels in counts for size in sizes]
        if len(self.dims) == 4 and all(self.dims[1:]):  # a strip, one pixel high or wide
            shapes.append(cast("Shape", self.dims[1:]))
        return [shape for shape in dict.fromkeys(shapes) if min(shape) and self.place(shape)]

    def channels(self) -> list[int]:
        """The count that a leading channel axis fixes, whatever the image's size."""
        axes = _long(self.dims[1:])
        return [axes[0]] if len(axes) == 3 and axes[0] and not _has_channels_last(axes) else []

    def rows(self, shape: Shape) -> int | None:
        """The batch size that the graph is fixed to."""
        placement = self.place(shape)
        return self.dims[0] if placement is None or placement.batched else 1

    def place(self, shape: Shape) -> Placement | None:
        """None where the input cannot hold such an image without reordering its pixels."""
        channels, height, width = shape
        for axes, batched in self._readings():
            long = _long(axes)
            last = bool(self.interleaved) if len(long) == 1 else _has_channels_last(long)
            ways: list[tuple[int, ...]] = [(channels * height * width,)]
            ways.append((height, width, channels) if last else shape)
            if channels == 1:
                ways.append((height, width))
            elif None not in long:
                ways.append((height * width, channels) if last else (channels, height * width))
            for way in ways:
                if len(way) == len(long) and all(
                    want in (None, have) for want, have in zip(long, way, strict=True)
                ):
                    lengths = iter(way)
                    dims = tuple(1 if n == 1 else next(lengths) for n in axes)
                    return Placement(dims, last, batched)
        return None

    def filled(self, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, bool]:
        """The input that holds these images, and whether it has an axis for the batch."""
        _, channels, height, width = x.shape
        if (placement := self.place((channels, height, width))) is None:
            raise InputError(f"The model's input is fixed at {self.describe()}.")
        if placement.channels_last:
            x = x.permute(0, 2, 3, 1)
        if x.shape[1:] != placement.dims:
            x = x.reshape(-1, *placement.dims)
        if self.dtype == torch.uint8:
            x = torch.round(x * 255).clamp(0, 255)
        if x.dtype != dtype:
            x = x.to(dtype)
        return x if placement.batched else x.squeeze(0), placement.batched

    def describe(self) -> str:
        return " x ".join(str(n or "any") for n in self._readings()[0][0])

    def _readings(self) -> list[tuple[Axes, bool]]:
        """One image's axes, and whether a batch axis comes before them."""
        readings = [(self.dims[1:], True)]
        if len(self.dims) <= 3 and self.dims[:1] not in ((1,), (None,)):
            readings.append((self.dims, False))
        return [(axes, batched) for axes, batched in readings if 1 <= len(_long(axes)) <= 3]


def _long(axes: Axes) -> Axes:
    return tuple(n for n in axes if n != 1)


def _has_channels_last(long: Axes) -> bool:
    return long[-1] == 3 and long[0] != 3


class Fed(nn.Module):
    """`network`, given its images in its own layout and type."""

    def __init__(self, network: nn.Module, layout: Layout, *, keep_gradient: bool = False) -> None:
        super().__init__()
        self.network = network
        self.layout = layout
        # Whole numbers stay floats: a graph that takes bytes starts by casting them.
        as_float = keep_gradient and layout.dtype == torch.uint8
        self.input_type = torch.float32 if as_float else layout.dtype

    def forward(self, x: Tensor) -> Any:
        filled, is_batched = self.layout.filled(x, self.input_type)
        return self.network(filled) if is_batched else with_rows(self.network(filled), 1)


def with_rows(output: Any, rows: int | None) -> Any:
    """With the batch's axis put back, where a graph for one image has left it out."""

    def batched(part: Tensor) -> Tensor:
        is_missing = rows == 1 and (part.ndim < 2 or len(part) != 1)
        return part[None] if is_missing or not part.ndim else part

    if rows is None or final_boxes(output):
        return output
    output = tree_map_only(Tensor, batched, output)
    if len(first := tree_leaves(output)[0]) != rows:
        raise InputError(f"For {rows} images the model returns {len(first)} rows.")
    return output
