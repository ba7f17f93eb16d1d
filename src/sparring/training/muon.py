"""Muon (Jordan et al., kellerjordan.github.io/posts/muon): momentum, made orthogonal.

A step then moves a matrix about as far along its weak directions as along its strong ones. Steps
are scaled to the size of AdamW's (Liu et al., arXiv 2502.16982), so the two share a learning rate.
`torch.optim.Muon` takes no convolutions, and works in bfloat16, which most CPUs only emulate.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.adamw import adamw

from sparring.core.borrowing import full_precision

_BLOCK = 128  # rows that are made orthogonal together, which bounds the work for each weight
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # of Newton-Schulz
_ADAM_SIZE = 0.2  # the root mean square of AdamW's steps, at a learning rate of 1


def hidden_matrices(network: nn.Module) -> set[Tensor]:
    """The weights that Muon is for: those of dense layers and full convolutions, but the last."""
    layers = [
        part
        for part in network.modules()
        if isinstance(part, nn.Linear) or (isinstance(part, nn.Conv2d) and part.groups == 1)
    ]
    return {weight for part in layers[:-1] for weight in part.parameters(False) if weight.ndim > 1}


def orthogonalised(matrix: Tensor) -> Tensor:
    """Each block of the shorter side, with its singular values brought near 1."""
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalised(matrix.T).T
    count = math.ceil(rows / _BLOCK)
    blocks = F.pad(matrix, (0, 0, 0, -rows % count)).view(count, -1, columns)
    blocks = blocks / blocks.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    # Each iteration multiplies by a polynomial in the Gram matrix. Collecting those small factors
    # leaves only two products with the long side.
    gram, (a, b, c) = blocks @ blocks.mT, _QUINTIC
    product = identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    for _ in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        product, gram = factor @ product, factor @ gram @ factor
    return torch.matmul(product, blocks).flatten(0, 1)[:rows]


class Muon(torch.optim.Optimizer):
    """Muon for the groups that are `orthogonal`, and AdamW for the others."""

    def __init__(
        self, groups: list[dict[str, Any]], betas: tuple[float, float], fused: bool | None
    ) -> None:
        super().__init__(groups, {"betas": betas, "fused": fused})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        with full_precision():  # TF32's rounding would make the iteration diverge
            for group in self.param_groups:
                weights = [weight for weight in group["params"] if weight.grad is not None]
                (self._muon if group["orthogonal"] else self._adamw)(weights, group)

    def _muon(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        rate, beta = group["lr"], group["betas"][0]
        for weight, mean in zip(weights, self._kept(weights, "exp_avg"), strict=True):
            assert weight.grad is not None
            ahead = weight.grad.lerp(mean.lerp_(weight.grad, 1 - beta), beta)  # Nesterov's
            step = orthogonalised(ahead.flatten(1).float())
            weight.mul_(1 - rate * group["weight_decay"])
            weight.sub_(step.view(weight.shape), alpha=rate * _ADAM_SIZE * max(step.shape) ** 0.5)

    def _adamw(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        adamw(
            weights,
            [weight.grad for weight in weights if weight.grad is not None],
            self._kept(weights, "exp_avg"),
            self._kept(weights, "exp_avg_sq"),
            [],
            self._kept(weights, "step", lambda weight: weight.new_zeros((), dtype=torch.float32)),
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{name: group[name] for name in ("lr", "weight_decay", "fused")},
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _kept(
        self, weights: list[Tensor], name: str, first: Callable[[Tensor], Tensor] = torch.zeros_like
    ) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = first(weight)
        return [self.state[weight][name] for weight in weights]
