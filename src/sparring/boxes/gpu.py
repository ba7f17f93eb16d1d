"""The KL loss and its gradient for a GPU, in Triton."""

from functools import partial
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from sparring.boxes.fused import FusedKL
from sparring.boxes.reference import LIMIT

Pointer: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor

_BLOCK = 1024


def weighted_kl(
    prediction: Tensor, log_variance: Tensor, target: Tensor, weight: Tensor, threshold: float
) -> Tensor:
    launches = partial(_launch, forward), partial(_launch, backward)
    losses: Tensor = FusedKL.apply(launches, threshold, prediction, log_variance, target, weight)
    return losses


def _launch(kernel: Any, threshold: float, *flat: Tensor) -> None:
    count = len(flat[0])
    with torch.cuda.device_of(flat[0]):  # Triton launches on the current device
        kernel[(triton.cdiv(count, _BLOCK),)](count, threshold, LIMIT, *flat, BLOCK=_BLOCK)


@triton.jit
def _within(value: Tile, limit: Tile) -> Tile:
    """NaN stays NaN."""
    return tl.where(value > limit, limit, tl.where(value < -limit, -limit, value))


@triton.jit
def forward(
    count: Tile,
    threshold: Tile,
    limit: Tile,
    edge: Pointer,
    log: Pointer,
    true: Pointer,
    weight: Pointer,
    loss: Pointer,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    share = tl.load(weight + i, mask=i < count, other=0.0)
    counts = share != 0
    error = tl.load(edge + i, mask=counts, other=0.0) - tl.load(true + i, mask=counts, other=0.0)
    alpha = _within(tl.load(log + i, mask=counts, other=0.0), limit)
    near = _within(error, threshold)
    own = tl.exp(-alpha) * near * (error - near / 2) / threshold + alpha / 2
    tl.store(loss + i, share * own, mask=i < count)


@triton.jit
def backward(
    count: Tile,
    threshold: Tile,
    limit: Tile,
    edge: Pointer,
    log: Pointer,
    true: Pointer,
    weight: Pointer,
    upstream: Pointer,
    d_edge: Pointer,
    d_log: Pointer,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    share = tl.load(weight + i, mask=i < count, other=0.0)
    counts = share != 0
    share *= tl.load(upstream + i, mask=counts, other=0.0)
    error = tl.load(edge + i, mask=counts, other=0.0) - tl.load(true + i, mask=counts, other=0.0)
    given = tl.load(log + i, mask=counts, other=0.0)
    alpha, near = _within(given, limit), _within(error, threshold)
    slope = tl.exp(-alpha) * near / threshold
    d_alpha = share * (0.5 - slope * (error - near / 2))
    tl.store(d_edge + i, share * slope, mask=i < count)
    tl.store(d_log + i, tl.where(alpha == given, d_alpha, 0.0), mask=i < count)
