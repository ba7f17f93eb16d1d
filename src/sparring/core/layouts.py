"""The convolutions that must not be trained in the channels-last layout.

oneDNN's weight gradient for a strided 1 x 1 convolution overruns a buffer when there are fewer
input channels than a vector register holds (uxlfoundation/oneDNN#6035). With AVX2 the process
crashes, hangs or gets a wrong gradient. The input's gradient is sound.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

_WIDEST_REGISTER = 16  # floats, in AVX-512


def needs_channels_first(channels: int, kernel: Sequence[int], stride: Sequence[int]) -> bool:
    """`channels` are the input's, in each group."""
    return channels < _WIDEST_REGISTER and max(kernel) == 1 and max(stride) > 1


def channels_first(tensor: Tensor) -> Tensor:
    """Unlike `contiguous()`, this also resets the strides of sides of 1, which pick the kernel."""
    return tensor.to(memory_format=torch.contiguous_format)


def keep_channels_first(network: nn.Module, hooks: ExitStack) -> set[Tensor]:
    """Guard such layers' inputs until `hooks` closes. The caller lays out the weights returned."""
    weights: set[Tensor] = set()
    for part in network.modules():
        if isinstance(part, nn.Conv2d) and needs_channels_first(
            part.in_channels // part.groups, part.kernel_size, part.stride
        ):
            hooks.enter_context(part.register_forward_pre_hook(_guarded))
            weights.update(part.parameters())
    return weights


def _guarded(_: nn.Module, given: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*map(channels_first, given[:1]), *given[1:])
