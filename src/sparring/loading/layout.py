"""Feeding N x C x H x W images to a graph that declares some other input."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from sparring.core.errors import InputError
from sparring.core.outputs import unwrap
from sparring.loading.options import Shape

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclass(frozen=True)
class Layout:
    """A graph's input. None stands for an axis of any length."""

    order: Literal["nchw", "nhwc", "nhw", "flat"]
    dtype: torch.dtype
    rows: int | None = None
    channels: int | None = None
    height: int | None = None
    width: int | None = None
    values: int | None = None  # in one flat image

    @classmethod
    def declared(cls, dims: Sequence[int | None], dtype: torch.dtype | None) -> "Layout":
        if dtype is None or dtype not in (*_FLOATS, torch.uint8):
            raise InputError(
                "The model's input is neither floating-point nor uint8, so it is not an image. "
                "Export the classifier with a float32 input."
            )
        match list(dims):
            case [rows, first, second, last] if last in (1, 3) and first not in (1, 3):
                return cls("nhwc", dtype, rows, last, first, second)
            case [rows, channels, height, width]:
                return cls("nchw", dtype, rows, channels, height, width)
            case [rows, height, width]:
                return cls("nhw", dtype, rows, 1, height, width)
            case [rows, values]:
                return cls("flat", dtype, rows, values=values)
        raise InputError(
            f"The model's input has {len(dims)} axes, so it is not a batch of images. "
            "Export the classifier with an N x C x H x W input."
        )

    def shapes(self) -> list[Shape]:
        """The images that the input suggests: its own shape, or the squares of a flat one."""
        if self.height and self.width:
            channels = [self.channels] if self.channels else [3, 1]
            return [(count, self.height, self.width) for count in channels]
        sides = {count: math.isqrt((self.values or 0) // count) for count in (1, 3)}
        return [(n, side, side) for n, side in sides.items() if n * side * side == self.values]

    def takes(self, shape: Shape) -> bool:
        declared = (self.channels, self.height, self.width, self.values)
        actual = (*shape, math.prod(shape))
        return all(want in (None, have) for want, have in zip(declared, actual, strict=True))

    def describe(self) -> str:
        if self.order == "flat":
            return f"{self.values} values"
        return " x ".join(str(n or "any") for n in (self.channels, self.height, self.width))


class Fed(nn.Module):
    """`network`, given its images in its own layout and type, and returning only its scores."""

    def __init__(self, network: nn.Module, layout: Layout, *, keep_gradient: bool = False) -> None:
        super().__init__()
        self.network = network
        self.layout = layout
        # Whole numbers stay floats: a graph that takes bytes starts by casting them.
        as_float = keep_gradient and layout.dtype == torch.uint8
        self.input_type = torch.float32 if as_float else layout.dtype

    def forward(self, x: Tensor) -> Tensor:
        if self.layout.order == "nhwc":
            x = x.permute(0, 2, 3, 1)
        elif self.layout.order == "nhw":
            x = x.squeeze(1)
        elif self.layout.order == "flat":
            x = x.flatten(1)
        if self.layout.dtype == torch.uint8:
            x = torch.round(x * 255).clamp(0, 255)
        if x.dtype != self.input_type:
            x = x.to(self.input_type)
        return scores_in(self.network(x), len(x))


def scores_in(output: object, rows: int) -> Tensor:
    """The rows x columns scores in a classifier's output. A detector's output is refused."""
    first = output[0] if isinstance(output, list | tuple) and output else output
    if isinstance(first, Mapping):
        refuse_boxes([str(key) for key in first])
    return unwrap(output, rows)


def refuse_boxes(output_names: Sequence[str]) -> None:
    for name in output_names:
        if "boxes" in name.lower() or "bbox" in name.lower():
            raise InputError(
                f"The model returns '{name}', so it is a detector, which cannot be opened as a "
                "stored graph. Name what it was made from: a run folder, or FILE.py:factory."
            )
