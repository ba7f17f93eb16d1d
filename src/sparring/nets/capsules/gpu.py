"""EM routing on a GPU: Triton for whatever touches the votes, and the reference for the rest."""

import math
from typing import Any

import torch
from torch import Tensor

from sparring.core.kernels import refuse_second_derivatives
from sparring.nets.capsules import gpu_kernels, reference
from sparring.nets.capsules.problem import TINY, Learned, Routed, Wiring

TILE = {"BLOCK": 8, "PARENTS": 16}
_PROGRAMS = 2048  # that `pull_back` aims for: enough to fill a large GPU


def route(learned: Learned, wiring: Wiring) -> Routed:
    voters = (wiring, learned.pose, learned.weight, learned.bias)
    activation = learned.activation[:, wiring.children, None]
    assignments = reference.first_assignments(learned, wiring)
    for iteration, sharpness in enumerate(wiring.sharpness, 1):
        claims = assignments * activation
        mean, spread = _Fit.apply(*voters, claims)
        variance = spread + wiring.floor
        logit = reference.logit_of(claims.sum(2), variance, learned, wiring, sharpness)
        if iteration < len(wiring.sharpness):
            distances = _Distances.apply(*voters, mean, 0.5 / variance)
            assignments = reference.next_assignments(distances, variance, logit, learned, wiring)
    return Routed(mean.unflatten(3, (4, 4)), logit)


class Votes:
    """Stands for the N P I J 16 votes. Shares are N P I J, and a parent's tensors N P J 16."""

    def __init__(self, wiring: Wiring, pose: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        (positions, slots), (weights, types) = wiring.children.shape, weight.shape[:2]
        self.pose, self.children, self.has_bias = pose, wiring.children, bias is not None
        bias = torch.zeros_like(weight) if bias is None else bias
        shift = pose.new_zeros(slots, 16) if wiring.shift is None else wiring.shift
        self.layer = tuple(t.contiguous() for t in (pose, wiring.children, weight, bias, shift))
        self.sizes = (pose.shape[1], positions, slots, weights, types)
        self.rows, self.blocks = len(pose) * positions, math.ceil(types / TILE["PARENTS"])
        self.zeros = pose.new_zeros(len(pose), positions, types, 16)

    def moments(self, centre: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        results = torch.empty_like(self.zeros), torch.empty_like(self.zeros)
        self._launch(gpu_kernels.moments, (self.rows, self.blocks), centre, share, *results)
        return results

    def quadratic(self, centre: Tensor, slope: Tensor, curve: Tensor) -> Tensor:
        result = self.pose.new_empty(len(self.pose), *self.children.shape, self.sizes[4])
        self._launch(gpu_kernels.quadratic, (self.rows, self.blocks), centre, slope, curve, result)
        return result

    def pull_back(self, *given: Tensor) -> tuple[Tensor | None, ...]:
        """From a centre, share, slope and curve: the gradients of the constructor's arguments."""
        slots, weights, types = self.sizes[2:]
        most = min(math.ceil(self.rows / TILE["BLOCK"]), _PROGRAMS // (slots * self.blocks))
        chunks = max(1, most)
        by_slot = self.pose.new_empty(self.blocks, len(self.pose), self.children.numel(), 4, 4)
        parts = [self.pose.new_empty(chunks * slots // weights, weights, types, 4, 4) for _ in "wb"]
        grid = (slots, self.blocks, chunks)
        self._launch(gpu_kernels.pull_back, grid, *given, by_slot, *parts, rows=self.rows)
        d_pose = torch.zeros_like(self.pose).index_add_(1, self.children.flatten(), by_slot.sum(0))
        return None, d_pose, parts[0].sum(0), parts[1].sum(0) if self.has_bias else None

    def _launch(self, kernel: Any, grid: tuple[int, ...], *tensors: Tensor, **numbers: int) -> None:
        with torch.cuda.device_of(self.pose):  # Triton launches on the current device
            dense = [each.contiguous() for each in tensors]
            kernel[grid](self.layer, self.sizes, *dense, **numbers, **TILE)


class _Fit(torch.autograd.Function):
    """The mean and variance of each parent's votes, weighted by its claims."""

    @staticmethod
    def forward(ctx: Any, wiring: Wiring, *tensors: Any) -> tuple[Tensor, Tensor]:
        votes, claims = Votes(wiring, *tensors[:3]), tensors[3]
        mass = claims.sum(2)[..., None] + TINY
        mean = votes.moments(votes.zeros, claims)[0] / mass
        spread = votes.moments(mean, claims)[1] / mass  # a second pass, as one would cancel
        ctx.wiring = wiring
        ctx.save_for_backward(*tensors, mass, mean, spread)
        return mean, spread

    @staticmethod
    def backward(ctx: Any, d_mean: Tensor, d_spread: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        *voters, claims, mass, mean, spread = ctx.saved_tensors
        votes, curve = Votes(ctx.wiring, *voters), d_spread / mass
        slope = (d_mean - 2 * TINY * curve * mean) / mass
        d_claims = votes.quadratic(mean, slope, curve) - (curve * spread).sum(3)[:, :, None]
        return *votes.pull_back(mean, claims, slope, curve), d_claims


class _Distances(torch.autograd.Function):
    """The sum over each vote's entries of narrowness * (vote - mean)^2."""

    @staticmethod
    def forward(ctx: Any, wiring: Wiring, *tensors: Any) -> Tensor:
        votes, (mean, narrowness) = Votes(wiring, *tensors[:3]), tensors[3:]
        ctx.wiring = wiring
        ctx.save_for_backward(*tensors)
        return votes.quadratic(mean, votes.zeros, narrowness)

    @staticmethod
    def backward(ctx: Any, d_distances: Tensor) -> tuple[Tensor | None, ...]:
        *voters, mean, narrowness = ctx.saved_tensors
        votes = Votes(ctx.wiring, *voters)
        first, second = votes.moments(mean, d_distances)
        d_voters = votes.pull_back(mean, d_distances, votes.zeros, narrowness)
        return *d_voters, -2 * narrowness * first, second
