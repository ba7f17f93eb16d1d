"""Changes that keep an image's class, drawn from its key."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core import randomness
from sparring.core.rows import choose


def _flip(x: Tensor, keys: Tensor) -> Tensor:
    return choose(randomness.uniform(keys) < 0.5, x.flip(3), x)


def _shift(x: Tensor, keys: Tensor) -> Tensor:
    """By up to a twelfth of each side. What comes into view repeats the nearest edge."""
    draws = randomness.uniform(keys, (2, 1))
    for axis, length in enumerate(x.shape[2:]):
        most = max(1, length // 12)
        offset = (draws[:, axis] * (2 * most + 1)).long() - most
        source = (torch.arange(length, device=x.device) + offset).clamp_(0, length - 1)
        source = source[:, None, :, None] if axis == 0 else source[:, None, None, :]
        x = x.gather(2 + axis, source.expand_as(x))
    return x


def _warp(x: Tensor, keys: Tensor) -> Tensor:
    """Each side up to 15% longer or shorter, then sheared and turned by up to about 10 degrees."""
    height, width = x.shape[2:]
    change = 0.3 * (randomness.uniform(keys, (2, 2)) - 0.5)
    change *= change.new_tensor([[1, height / width], [width / height, 1]])  # the grid is square
    matrix = F.pad(change + torch.eye(2, device=x.device), (0, 1))
    grid = F.affine_grid(matrix, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False).clamp_(0, 1)


AUGMENTATIONS = {"flip": _flip, "shift": _shift, "warp": _warp}


def augmented(x: Tensor, keys: Tensor, names: Sequence[str]) -> Tensor:
    for name in names:
        x = AUGMENTATIONS[name](x, randomness.derive(keys, name))
    return x
