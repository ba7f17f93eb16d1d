"""A patch's outline, as a mask whose pixels are about the size of the image's."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_FINE = 512  # the side of a disc that is then scaled to fit


def disc() -> Tensor:
    steps = (torch.arange(_FINE) + 0.5) * 2 / _FINE - 1
    return (steps**2 + steps[:, None] ** 2 <= 1).float()


def rectangle(width: float, height: float, pixels: float) -> Tensor:
    """Of these proportions, with about this many pixels."""
    unit = math.sqrt(pixels / (width * height))
    return torch.ones(max(1, round(height * unit)), max(1, round(width * unit)))


def cropped(layers: Tensor) -> Tensor:
    """... x h x w layers, of which the last is opacity, less their empty margins."""
    rows, columns = (layers[-1] > 0).nonzero().T
    return layers[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def scaled(layers: Tensor, pixels: float) -> Tensor:
    """Layers that end in opacity, resized so that it covers about this many pixels."""
    zoom = math.sqrt(pixels / float(layers[-1].sum()))
    size = [max(1, round(side * zoom)) for side in layers.shape[1:]]
    weighted = torch.cat([layers[:-1] * layers[-1], layers[-1:]])
    weighted = F.interpolate(weighted[None], size, mode="bilinear", antialias=True)[0]
    return torch.cat([weighted[:-1] / weighted[-1].clamp_min(1e-6), weighted[-1:]]).clamp_(0, 1)
