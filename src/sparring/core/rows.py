"""Arithmetic on batches in which every row stands alone."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# On the host: the numbers of some rows, and a flag for each row.
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]

_TINY = torch.finfo(torch.float32).tiny


def on_device(values: Tensor | NDArray[Any], like: Tensor) -> Tensor:
    """Only CUDA is sure to have read the host's memory by the time a non-blocking copy returns."""
    return torch.as_tensor(values).to(like.device, non_blocking=like.is_cuda)


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value a row, shaped to broadcast against `like`."""
    return values.view(-1, *(1,) * (like.ndim - 1))


def in_float64(tensor: Tensor) -> Tensor:
    """On the CPU, unless its device is sure to have float64. Apple's has none."""
    return (tensor if tensor.is_cuda else tensor.cpu()).double()


def row_sum(tensor: Tensor) -> Tensor:
    """Each row's sum, shaped to broadcast against the tensor."""
    return tensor.sum(tuple(range(1, tensor.ndim)), keepdim=True)


def row_peak(tensor: Tensor) -> Tensor:
    """Each row's largest magnitude, shaped to broadcast against the tensor."""
    return tensor.abs().amax(tuple(range(1, tensor.ndim)), keepdim=True)


def peak_scaled(tensor: Tensor) -> Tensor:
    """Each row divided by its largest magnitude. A row of zeros stays zeros."""
    return tensor / row_peak(tensor).clamp_min_(_TINY)


def unit_length(tensor: Tensor) -> Tensor:
    """Each row at Euclidean length 1, even where its squares would overflow or vanish."""
    tensor = peak_scaled(tensor)
    return tensor / row_sum(tensor * tensor).sqrt_().clamp_min_(_TINY)


def choose(mask: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """The rows of `chosen` where `mask` holds, and those of `other` elsewhere."""
    return torch.where(per_row(mask, chosen), chosen, other)
