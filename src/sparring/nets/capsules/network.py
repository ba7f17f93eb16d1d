"""`capsules`: the network of Hinton, Sabour and Frosst, "Matrix capsules with EM routing"."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.errors import InputError, require, require_counts
from sparring.nets.capsules.layers import Capsules, ClassCapsules, ConvCapsules, PrimaryCapsules
from sparring.nets.standardising import Standardise, lighting_options

_SMALLEST_SIDE = 13  # leaves one position after the convolutional capsules
_ALIGNED_SCALE = 0.4


class CapsuleNet(nn.Module):
    """Maps N x `channels` x H x W images in [0, 1], of any size, to N x `classes` activations.

    `features`, `primary`, `first` and `second` are the paper's A, B, C and D. `standardise` gives
    each image mean 0 and variance 1 first, and a `contrast` does so within a neighbourhood of that
    sigma. `aligned` starts the votes in agreement, and not at random. `decoder` adds `reconstruct`,
    for images of `size`. The other keywords are those of `ConvCapsules` and `ClassCapsules`.
    """

    def __init__(
        self,
        channels: int = 1,
        classes: int = 5,
        *,
        iterations: int = 2,
        features: int = 64,
        primary: int = 8,
        first: int = 16,
        second: int = 16,
        floor: float = 1e-4,
        coordinates: bool = True,
        affine: bool = False,
        dropout: float = 0.0,
        standardise: bool = True,
        contrast: float = 0.0,
        aligned: bool = True,
        decoder: bool = False,
        size: tuple[int, int] | None = None,
        fused: bool = True,
    ) -> None:
        super().__init__()
        require_counts(
            channels=channels, features=features, primary=primary, first=first, second=second
        )
        require(not decoder or size is not None, "size", size, "the decoder's height and width")
        self.standardise = Standardise(contrast) if standardise or contrast else None
        routing: dict[str, Any] = {"iterations": iterations, "floor": floor, "affine": affine}
        routing["fused"] = fused
        self.stem = nn.Conv2d(channels, features, 5, stride=2)
        self.primary = PrimaryCapsules(features, primary)
        self.first = ConvCapsules(primary, first, stride=2, dropout=dropout, **routing)
        self.second = ConvCapsules(first, second, dropout=dropout, **routing)
        self.head = ClassCapsules(second, classes, coordinates=coordinates, **routing)
        self.decoder = _decoder((channels, *size)) if decoder and size else None
        # Random votes cancel in their mean, so poses shrink below the floor and learn slowly.
        for layer in (self.first, self.second, self.head) if aligned else ():
            shared = torch.eye(4) * (layer is not self.head)
            layer.weight.data.add_(shared).mul_(_ALIGNED_SCALE)

    def forward(self, x: Tensor) -> Tensor:
        """Each class's activation, N x classes."""
        return self.class_capsules(x).activation

    def class_capsules(self, x: Tensor) -> Capsules:
        """Each class's pose and activation."""
        x = self.standardise(x) if self.standardise else x
        features = F.relu(self.stem(F.pad(x, _margins(x.shape[3]) + _margins(x.shape[2]))))
        capsules: Capsules = self.head(self.second(self.first(self.primary(features))))
        return capsules

    def reconstruct(self, capsules: Capsules, labels: Tensor | None = None) -> Tensor:
        """The images, from the pose of each label's capsule; by default, the most active one's."""
        if self.decoder is None:
            raise InputError("This network has no decoder. Build it with decoder=True and a size.")
        chosen = capsules.activation.argmax(1) if labels is None else labels
        rows = torch.arange(len(chosen), device=chosen.device)
        images: Tensor = self.decoder(capsules.pose[rows, chosen].flatten(1).to(self.stem.weight))
        return images


def options_of(network: CapsuleNet) -> dict[str, Any]:
    """The keywords that build it again, apart from those that the data sets."""
    return {
        "iterations": network.head.iterations,
        "features": network.stem.out_channels,
        "primary": network.first.in_types,
        "first": network.second.in_types,
        "second": network.head.in_types,
        "floor": network.head.floor,
        "coordinates": network.head.coordinates,
        "affine": network.head.bias is not None,
        "dropout": network.first.dropout.p,
        **lighting_options(network.standardise),
        "decoder": network.decoder is not None,
    }


def _margins(side: int) -> tuple[int, int]:
    """Before and after a side, so that the stem halves it, rounding up."""
    spare = max(0, _SMALLEST_SIDE - side)
    return 1 + (side + spare) % 2 + spare // 2, 2 + spare - spare // 2


def _decoder(shape: tuple[int, int, int]) -> nn.Module:
    """That of Deng, Rahman and Wright (arXiv 2011.05850)."""
    return nn.Sequential(
        nn.BatchNorm1d(16, eps=1e-8),  # routing shrinks poses to thousandths
        nn.Linear(16, 512),
        nn.Tanh(),
        nn.Linear(512, 1024),
        nn.Tanh(),
        nn.Linear(1024, math.prod(shape)),
        nn.Sigmoid(),
        nn.Unflatten(1, shape),
    )
