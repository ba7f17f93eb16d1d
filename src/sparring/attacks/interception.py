"""Stepping in between a model and the torch functions that it calls."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Scorer = Callable[[Tensor], Tensor]


@lru_cache(4096)
def _name_of(function: Function) -> str:
    """One name for `torch.relu`, `F.relu`, `Tensor.relu_` and `aten.relu.default`."""
    name: str = getattr(function, "__name__", "").partition(".")[0].strip("_")
    if name == "get":  # a property, such as `.data`
        name = getattr(getattr(function, "__self__", None), "__name__", name)
    return name


class Interceptor(TorchFunctionMode):
    """While active, sees each call that Python code makes into torch, module or no module."""

    def __torch_function__(
        self, function: Function, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        return self.call(_name_of(function), function, args, kwargs or {})

    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError


def for_gradients(scorer: Scorer, interceptor: Callable[[], Interceptor]) -> Scorer:
    """The scorer, under a new interceptor in each pass that is for a gradient."""

    def scores(x: Tensor) -> Tensor:
        with interceptor() if x.requires_grad else nullcontext():
            return scorer(x)

    return scores


class WithSlope(torch.autograd.Function):
    """`compute(h)` on the way forward; multiplication by `slope` (None for 1) on the way back."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, compute: Callable[[Tensor], Tensor], slope: Tensor | None
    ) -> Tensor:
        ctx.slope = slope
        output = compute(h)
        if output is h:
            ctx.mark_dirty(h)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        slope, ctx.slope = ctx.slope, None
        return gradient if slope is None else slope.mul_(gradient), None, None


def with_gradient_of(value: Tensor, stand_in: Tensor) -> Tensor:
    """Exactly `value` on the way forward, and `stand_in` on the way back."""
    return value.detach() + (stand_in - stand_in.detach()).to(value.dtype)


def needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad
