"""Modules that hand a network its images in another order."""

from typing import Any

from torch import Tensor, nn


class Wrapper(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network


class BlueFirst(Wrapper):
    """A network that takes BGR images."""

    def forward(self, x: Tensor) -> Any:
        return self.network(x.flip(1))


class Interleaved(Wrapper):
    """A network that flattens its images as they lie in memory, and wants them pixel by pixel."""

    def forward(self, x: Tensor) -> Any:
        return self.network(x.permute(0, 2, 3, 1).reshape(x.shape))
