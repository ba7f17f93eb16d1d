"""Plain convolutional classifiers, sized from the data."""

import math

import torch
from torch import Tensor, nn

from sparring.nets.standardising import Standardise

# Larger feature maps are pooled down to this side, so that the dense layer stays bounded.
_LARGEST_SIDE = 8
_STEEPEST = 64
_SMALL_DENSE = 210_000  # weights, which keep `cnn-small` under 250,000 in all


class ToneCurve(nn.Module):
    """A learned, strictly rising S-curve for each channel. It starts out nearly straight.

    Hardening flattens it over the tones that an attacker can confuse, which a small network would
    otherwise spend its units on. Its slope never reaches 0, so gradients keep their signs.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.middle = nn.Parameter(torch.full((channels,), 0.5))
        self.steepness = nn.Parameter(torch.full((channels,), -math.log(_STEEPEST / 4 - 1)))

    def forward(self, x: Tensor) -> Tensor:
        gain = _STEEPEST * self.steepness.sigmoid()
        return 2 * ((x - self.middle[:, None, None]) * gain[:, None, None]).sigmoid() + 0.1 * x


class SmallCNN(nn.Sequential):
    """`cnn-small`: a tone curve, two strided convolutions and two dense layers."""

    def __init__(self, *, channels: int, classes: int, size: tuple[int, int]) -> None:
        pooling, cells = _bounded(size[0] // 4, size[1] // 4, _LARGEST_SIDE)
        hidden = min(128, _SMALL_DENSE // (32 * cells))
        super().__init__(
            ToneCurve(channels),
            nn.Conv2d(channels, 32, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 32, 4, stride=2, padding=1),
            nn.ReLU(),
            pooling,
            nn.Flatten(),
            nn.Linear(32 * cells, hidden),
            nn.ReLU(),
            nn.Linear(hidden, classes),
        )


class CNN(nn.Sequential):
    """`cnn`: the baseline of Hinton, Sabour and Frosst, "Matrix capsules with EM routing".

    `standardise` and `contrast` are those of `CapsuleNet`.
    """

    def __init__(
        self,
        *,
        channels: int,
        classes: int,
        size: tuple[int, int],
        standardise: bool = False,
        contrast: float = 0.0,
    ) -> None:
        pooling, cells = _bounded(size[0] // 4, size[1] // 4, 2 * _LARGEST_SIDE)
        super().__init__(
            *([Standardise(contrast)] if standardise or contrast else []),
            nn.Conv2d(channels, 32, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(32, 64, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            pooling,
            nn.Flatten(),
            nn.Linear(64 * cells, 1024),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(1024, classes),
        )


def _bounded(height: int, width: int, side: int) -> tuple[nn.Module, int]:
    """A layer that brings a feature map within side x side, and the cells that it leaves."""
    if max(height, width) <= side:
        return nn.Identity(), height * width
    height, width = min(height, side), min(width, side)
    return nn.AdaptiveAvgPool2d((height, width)), height * width
