"""The KL loss and its gradient for the CPU."""

import math
from typing import Any

from torch import Tensor

from sparring.boxes.fused import FusedKL
from sparring.boxes.reference import LIMIT
from sparring.core.kernels import compiled_for_cpu

Array = Any


def weighted_kl(
    prediction: Tensor, log_variance: Tensor, target: Tensor, weight: Tensor, threshold: float
) -> Tensor:
    launches = [
        lambda threshold, *flat, kernel=kernel: kernel(threshold, LIMIT, *(t.numpy() for t in flat))
        for kernel in (_forward, _backward)
    ]
    losses: Tensor = FusedKL.apply(launches, threshold, prediction, log_variance, target, weight)
    return losses


@compiled_for_cpu
def _within(value: float, limit: float) -> float:
    """NaN stays NaN."""
    return limit if value > limit else -limit if value < -limit else value


@compiled_for_cpu
def _forward(
    threshold: float, limit: float, edge: Array, log: Array, true: Array, weight: Array, loss: Array
) -> None:
    for i in range(len(edge)):
        error, alpha = edge[i] - true[i], _within(log[i], limit)
        near = _within(error, threshold)
        own = math.exp(-alpha) * near * (error - near / 2) / threshold + alpha / 2
        loss[i] = weight[i] * own if weight[i] != 0 else 0


@compiled_for_cpu
def _backward(
    threshold: float,
    limit: float,
    edge: Array,
    log: Array,
    true: Array,
    weight: Array,
    upstream: Array,
    d_edge: Array,
    d_log: Array,
) -> None:
    for i in range(len(edge)):
        error, alpha = edge[i] - true[i], _within(log[i], limit)
        near, share = _within(error, threshold), upstream[i] * weight[i]
        slope = math.exp(-alpha) * near / threshold
        d_edge[i] = share * slope if weight[i] != 0 else 0
        is_free = weight[i] != 0 and alpha == log[i]
        d_log[i] = share * (0.5 - slope * (error - near / 2)) if is_free else 0
