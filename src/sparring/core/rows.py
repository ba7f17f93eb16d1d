"""Arithmetic on batches in which every row stands alone."""

import torch
from torch import Tensor

_TINY = torch.finfo(torch.float32).tiny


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


def best_row_of_each(owner: Tensor, value: Tensor) -> Tensor:
    """For each distinct owner, ascending, its row of highest value (the first of equals)."""
    order = value.argsort(descending=True, stable=True)
    order = order[owner[order].argsort(stable=True)]
    owners = owner[order]
    first = torch.ones_like(owners, dtype=torch.bool)
    first[1:] = owners[1:] != owners[:-1]
    return order[first]
