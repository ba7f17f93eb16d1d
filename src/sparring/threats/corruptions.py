"""Ordinary damage to an image, at five strengths. No attacker chooses it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core import randomness
from sparring.threats.saving import through_jpeg


class Corruption(NamedTuple):
    change: Callable[[Tensor, Tensor, float], Tensor]  # (x, keys, level)
    levels: tuple[float, ...]  # mildest first

    def apply(self, x: Tensor, keys: Tensor, level: float) -> Tensor:
        return self.change(x, keys, level).clamp(0, 1)


def _noise(x: Tensor, keys: Tensor, deviation: float) -> Tensor:
    return x + deviation * randomness.normal(randomness.derive(keys, "noise"), x.shape[1:])


def _blur(x: Tensor, keys: Tensor, deviation: float) -> Tensor:
    deviation *= max(1, min(x.shape[2:]) / 64)  # so that a large image loses as much as a small one
    radius = math.ceil(3 * deviation)
    offsets = torch.arange(-radius, radius + 1, device=x.device)
    kernel = (-0.5 * (offsets / deviation) ** 2).softmax(0)
    planes = F.pad(x.reshape(-1, 1, *x.shape[2:]), [radius] * 4, mode="replicate")
    return F.conv2d(F.conv2d(planes, kernel.view(1, 1, -1, 1)), kernel.view(1, 1, 1, -1)).view_as(x)


def _contrast(x: Tensor, keys: Tensor, kept: float) -> Tensor:
    return torch.lerp(x.mean((2, 3), keepdim=True), x, kept)


CORRUPTIONS = {
    "noise": Corruption(_noise, (0.04, 0.08, 0.12, 0.18, 0.26)),
    "blur": Corruption(_blur, (0.5, 0.75, 1.0, 1.5, 2.0)),
    "brightness": Corruption(lambda x, keys, added: x + added, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "contrast": Corruption(_contrast, (0.75, 0.5, 0.35, 0.2, 0.1)),
    "jpeg": Corruption(lambda x, keys, quality: through_jpeg(x, int(quality)), (60, 35, 20, 12, 7)),
}
