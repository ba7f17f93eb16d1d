"""A faster gradient of the image through a strided first convolution, on the CPU.

The library's kernel pads the image's 1 or 3 channels to a whole vector and wastes the rest: on a
small network that is half the cost of a gradient. The same sums are an ordinary convolution with
stride^2 times the channels, whose outputs interleave (Shi et al., arXiv 1609.07009).
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.interception import Args, Function, Interceptor, Kwargs, Scorer, for_gradients

_FEW_CHANNELS = 4
Pair = int | Sequence[int]


def with_quick_stem(scorer: Scorer) -> Scorer:
    """The same scores and the same gradient of the image. The stem's weights get none."""
    quick = for_gradients(scorer, _QuickStem)
    return lambda x: (quick if x.is_cpu else scorer)(x)


class _QuickStem(Interceptor):
    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        # A quantised layer calls a `conv2d` of its own, with packed weights.
        ordinary = name == "conv2d" and len(args) > 1 and isinstance(args[1], Tensor)
        if ordinary and (output := _convolve(*args, **kwargs)) is not None:
            return output
        return function(*args, **kwargs)


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor | None:
    """`conv2d`; None unless it is a strided one of few channels, with weights of its own."""
    if isinstance(padding, str) or input.ndim != 4 or input.shape[1] > _FEW_CHANNELS:
        return None
    step, margin = _both(stride), _both(padding)
    plain = groups == 1 and _both(dilation) == 1 and input.dtype == torch.float32
    fixed = weight.grad_fn is None and (bias is None or bias.grad_fn is None)
    if not (plain and fixed and input.requires_grad and step > 1 and margin >= 0):
        return None
    output: Tensor = _Stem.apply(input, weight, bias, step, margin)
    return output


def _both(sizes: Pair) -> int:
    """The size along both axes; -1 if they differ."""
    if isinstance(sizes, int):
        return sizes
    return sizes[0] if sizes[0] == sizes[-1] else -1


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
    ) -> Tensor:
        ctx.stem = (weight.detach(), stride, padding, x.shape)
        return F.conv2d(x, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, stride, padding, (rows, channels, height, width) = ctx.stem
        down, across = (-(-side // stride) for side in weight.shape[2:])  # taps of each phase
        spare = (0, across * stride - weight.shape[3], 0, down * stride - weight.shape[2])
        taps = F.pad(weight, spare).reshape(-1, channels, down, stride, across, stride).flip(2, 4)
        kernel = taps.permute(1, 3, 5, 2, 4, 0).flatten(0, 2).contiguous().permute(0, 3, 1, 2)
        gradient = gradient.to(weight.dtype).contiguous(memory_format=torch.channels_last)
        phases = F.conv2d(gradient, kernel, padding=(down - 1, across - 1))
        phases = phases.unflatten(1, (channels, stride, stride))

        tall, wide = (side * stride for side in phases.shape[4:])
        # The stride may step over the last pixels, whose gradient is 0.
        canvas = phases.new_zeros(
            rows, channels, max(tall, height + padding), max(wide, width + padding)
        )
        for top in range(stride):
            for left in range(stride):
                canvas[..., top:tall:stride, left:wide:stride] = phases[:, :, top, left]
        image = canvas[..., padding : padding + height, padding : padding + width]
        return image, None, None, None, None
