"""The KL loss as one pass forward and one back, by whichever device's kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparring.core.kernels import refuse_second_derivatives

# From the threshold and flat tensors: the four inputs, and then the outputs to fill.
Launch = Callable[..., None]


class FusedKL(torch.autograd.Function):
    """It keeps only its inputs."""

    @staticmethod
    def forward(
        ctx: Any, launches: tuple[Launch, Launch], threshold: float, *given: Tensor
    ) -> Tensor:
        losses = given[0].new_empty(given[0].shape)
        ctx.launch, ctx.threshold = launches[1], threshold
        ctx.save_for_backward(*given)
        if losses.numel():
            launches[0](threshold, *map(_flat, (*given, losses)))
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        d_error, d_alpha = (upstream.new_empty(upstream.shape) for _ in range(2))
        if upstream.numel():
            ctx.launch(ctx.threshold, *map(_flat, (*ctx.saved_tensors, upstream, d_error, d_alpha)))
        return None, None, d_error, d_alpha, -d_error if ctx.needs_input_grad[4] else None, None


def _flat(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().view(-1)
