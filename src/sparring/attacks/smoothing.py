"""A smoothed backward pass. The forward pass is untouched.

The exact gradient of a ReLU network ignores every unit that is off, however nearly on, so an
attack that follows it stops at the first ridge. Here a unit's step function becomes
sigmoid(h / (softness * scale)), where scale is the size of that layer's input for that image.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.interception import (
    Args,
    Function,
    Interceptor,
    Kwargs,
    WithSlope,
    needs_gradient,
    with_gradient_of,
)
from sparring.core.rows import per_row

Gate = Callable[..., Tensor | None]  # (h, 1 / width, the call's other arguments) to a slope


def _relu(h: Tensor, sharpness: Tensor, *_: object, **__: object) -> Tensor:
    return (h * sharpness).sigmoid_()


def _leaky_relu(
    h: Tensor, sharpness: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Tensor:
    return _relu(h, sharpness).mul_(1 - negative_slope).add_(negative_slope)


def _clamp(
    h: Tensor,
    sharpness: Tensor,
    min: Tensor | float | None = None,
    max: Tensor | float | None = None,
) -> Tensor:
    above = torch.ones_like(h) if min is None else _relu(h - min, sharpness)
    return above if max is None else above - _relu(h - max, sharpness)


def _hardtanh(
    h: Tensor, sharpness: Tensor, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Tensor:
    return _clamp(h, sharpness, min_val, max_val)


def _relu6(h: Tensor, sharpness: Tensor, inplace: bool = False) -> Tensor:
    return _clamp(h, sharpness, 0, 6)


def _swish(rate: float) -> Gate:
    """For h * sigmoid(rate * h): the slope of the same curve, widened."""

    def gate(h: Tensor, sharpness: Tensor, *_: object, **__: object) -> Tensor:
        widened = h * (rate**-2 + sharpness.square().reciprocal_()).rsqrt_()
        slope: Tensor = torch.ops.aten.silu_backward(h.new_ones(()).expand_as(h), widened)
        return slope

    return gate


def _logistic(rate: float) -> Gate:
    """For rate * sigmoid(rate * h), which is tanh at rate 2: the same rise, over a wider span."""

    def gate(h: Tensor, sharpness: Tensor, *_: object, **__: object) -> Tensor:
        widened = (rate**-2 + sharpness.square().reciprocal_()).rsqrt_()
        height = (h * widened).sigmoid_()
        return height.mul_(1 - height).mul_(rate * widened)

    return gate


_GATES: dict[str, Gate] = {
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "relu6": _relu6,
    "hardtanh": _hardtanh,
    "clamp": _clamp,
    "clip": _clamp,
    "gelu": _swish(1.702),
    "silu": _swish(1.0),
    "sigmoid": _logistic(1.0),
    "tanh": _logistic(2.0),
}


class RowsNotFirstError(Exception):
    """A layer's input does not have the batch as its first axis, so its rows cannot be told."""


class Smoothing(Interceptor):
    """While active, the kinks that a batch of `rows` images passes through are rounded off."""

    def __init__(self, softness: float | Tensor, rows: int) -> None:
        super().__init__()
        self.softness = softness  # for all rows, or for each
        self.rows = rows

    @classmethod
    def of_parts(cls, parts: Sequence[tuple[float, int]], device: torch.device) -> "Smoothing":
        """From the softness and the number of rows of each part of a batch."""
        rows = sum(count for _, count in parts)
        if len({softness for softness, _ in parts}) == 1:
            return cls(parts[0][0], rows)
        each = [torch.full((count,), softness, device=device) for softness, count in parts]
        return cls(torch.cat(each), rows)

    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        if (name in _GATES or name == "max_pool2d") and args and _smoothable(args[0]):
            h, rest = args[0], args[1:]
            if name == "max_pool2d":
                return self._pool(h, function(*args, **kwargs), *rest, **kwargs)
            if "out" not in kwargs and not any(map(needs_gradient, (*rest, *kwargs.values()))):
                plain = h.detach()
                slope = _GATES[name](plain, self._sharpness(plain), *rest, **kwargs)
                return WithSlope.apply(h, lambda h: function(h, *rest, **kwargs), slope)
        return function(*args, **kwargs)

    def _softness_for(self, h: Tensor) -> float | Tensor:
        if not isinstance(self.softness, Tensor):
            return self.softness
        if len(h) != self.rows:
            raise RowsNotFirstError
        return per_row(self.softness, h)

    def _sharpness(self, h: Tensor) -> Tensor:
        # Where the first axis is not the batch, each last-axis vector still belongs to one image.
        axes = tuple(range(1, h.ndim)) if len(h) == self.rows else (-1,)
        length = torch.linalg.vector_norm(h, dim=axes, keepdim=True, dtype=_at_least_float(h))
        root = (h.numel() / length.numel()) ** 0.5
        sharpness: Tensor = length.mul_(self._softness_for(h)).reciprocal_().mul_(root)
        return sharpness.clamp_max_(torch.finfo(h.dtype).max ** 0.5).to(h.dtype)

    def _pool(
        self,
        h: Tensor,
        pooled: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        **_: object,
    ) -> Tensor:
        """Give the losers of each window a share of its gradient."""
        if dilation not in (1, (1, 1), [1, 1]):
            return pooled
        mean = F.avg_pool2d(h, kernel_size, stride or kernel_size, padding, ceil_mode)
        share = torch.as_tensor(2 * self._softness_for(h)).clamp_max(1)
        blend = pooled + share * (mean - pooled)
        return with_gradient_of(pooled, blend)


def _smoothable(h: object) -> bool:
    return isinstance(h, Tensor) and h.requires_grad and h.ndim > 1 and h.numel() > 0


def _at_least_float(h: Tensor) -> torch.dtype:
    return torch.promote_types(h.dtype, torch.float32)
