"""Copies of a module that can be changed freely."""

import copy

import torch
from torch import Tensor, nn

from sparring.core.errors import InputError, first_line


def private_copy(module: nn.Module) -> nn.Module:
    # deepcopy refuses computed tensors, such as those that weight_norm leaves, or a cache.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for each in vars(part).values()
        for value in (each.values() if isinstance(each, dict) else [each])
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(module, computed)
    except Exception as error:
        raise InputError(
            f"The module cannot be copied ({first_line(error)}), and yours is never changed. "
            "Keep open files, locks and the like out of its attributes."
        ) from error


def widen(module: nn.Module) -> nn.Module:
    """Turn half-precision tensors into float32, in place."""
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.dtype in (torch.float16, torch.bfloat16):
            tensor.data = tensor.data.float()
    return module
