"""Changes that keep an image's class, drawn from its key. Its boxes or its mask move with it.

Each gives the new images and, N x 2 x 3, where it took each point, in pixels.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.boxes.geometry import area, clipped, transformed
from sparring.core import randomness
from sparring.core.masks import IGNORED
from sparring.core.rows import choose

_VISIBLE = 0.4  # the share of an object below which it is neither to be found nor background


def _flip(x: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    flipped, moves = randomness.uniform(keys) < 0.5, _still(x)
    moves[flipped, 0] = x.new_tensor([-1, 0, x.shape[3]])
    return choose(flipped, x.flip(3), x), moves


def _shift(x: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """By up to a twelfth of each side. What comes into view repeats the nearest edge."""
    draws, moves = randomness.uniform(keys, (2, 1)), _still(x)
    for axis, length in enumerate(x.shape[2:]):
        most = max(1, length // 12)
        offset = (draws[:, axis] * (2 * most + 1)).long() - most
        source = (torch.arange(length, device=x.device) + offset).clamp_(0, length - 1)
        source = source[:, None, :, None] if axis == 0 else source[:, None, None, :]
        x = x.gather(2 + axis, source.expand_as(x))
        moves[:, 1 - axis, 2:] = -offset
    return x, moves


def _warp(x: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Each side up to 15% longer or shorter, then sheared and turned by up to about 10 degrees."""
    height, width = x.shape[2:]
    change = 0.3 * (randomness.uniform(keys, (2, 2)) - 0.5)
    change *= change.new_tensor([[1, height / width], [width / height, 1]])  # the grid is square
    return _resampled(x, F.pad(change + torch.eye(2, device=x.device), (0, 1)), "border")


def _zoom(x: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Up to 20% in or out, and up to a tenth aside, over black. Upright boxes stay tight."""
    draws = 2 * randomness.uniform(keys, (4,)) - 1
    scales = (0.18 * draws[:, :1] + 0.05 * draws[:, 1:2] * draws.new_tensor([1, -1])).exp()
    return _resampled(x, torch.cat([scales.diag_embed(), 0.2 * draws[:, 2:, None]], 2), "zeros")


def _light(x: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Contrast by up to a fifth, brightness by a tenth, and each channel by a twentieth."""
    draws = 2 * randomness.uniform(keys, (2 + x.shape[1], 1, 1)) - 1
    gain = 1 + 0.2 * draws[:, :1]
    offset = x.mean((1, 2, 3), keepdim=True) * (1 - gain) + 0.1 * draws[:, 1:2]
    return torch.addcmul(offset, x, gain + 0.05 * draws[:, 2:]).clamp_(0, 1), _still(x)


AUGMENTATIONS = {"flip": _flip, "shift": _shift, "warp": _warp, "zoom": _zoom, "light": _light}


def augmented(
    x: Tensor, y: Tensor, keys: Tensor, names: Sequence[str]
) -> tuple[Tensor, Tensor, Tensor]:
    """The images, their labels or boxes, and where all the changes together took each point."""
    whole = _still(x)
    for name in names:
        x, moves = AUGMENTATIONS[name](x, randomness.derive(keys, name))
        y = y if y.ndim <= 2 else _followed(y, moves, (x.shape[2], x.shape[3]))
        whole = moves[..., :2] @ whole + F.pad(moves[..., 2:], (2, 0))
    return x, y, whole


def _followed(truth: Tensor, moves: Tensor, size: tuple[int, int]) -> Tensor:
    if not truth.is_floating_point():  # masks, which say nothing of what comes into view
        masks, seen = nearest(truth[:, None], undone(moves), size)
        return masks.masked_fill(~seen, IGNORED)[:, 0]
    whole = transformed(truth[..., :4], moves)
    seen = clipped(whole, size)
    classes = truth[..., 4].masked_fill(area(seen) <= 0, -1)
    ignored = truth[..., 5].masked_fill(area(seen) < _VISIBLE * area(whole), 1)
    return torch.cat([seen, classes[..., None], ignored[..., None]], 2)


def _still(x: Tensor) -> Tensor:
    return torch.eye(2, 3, device=x.device).repeat(len(x), 1, 1)


def _resampled(x: Tensor, looks: Tensor, beyond: str) -> tuple[Tensor, Tensor]:
    """`looks` takes each new pixel to its old place, where both run from -1 to 1."""
    grid = F.affine_grid(looks, list(x.shape), align_corners=False)
    half = x.new_tensor(x.shape[:1:-1]) / 2
    back = torch.linalg.inv(looks[..., :2])
    shift = half * (1 - (back * (looks[..., 2] + 1)[:, None]).sum(2))
    moves = torch.cat([back * half[:, None] / half, shift[..., None]], 2)
    return F.grid_sample(x, grid, padding_mode=beyond, align_corners=False).clamp_(0, 1), moves


def undone(moves: Tensor) -> Tensor:
    back = torch.linalg.inv(moves[..., :2])
    return torch.cat([back, -back @ moves[..., 2:]], 2)


def nearest(values: Tensor, looks: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """For each pixel of `size`, the nearest value to where `looks` takes it, and if that is inside.

    Interpolating would blend a mask's classes, and wash out a perturbation.
    """
    height, width = values.shape[2:]
    down, across = (torch.arange(side, device=values.device) + 0.5 for side in size)
    matrix = looks[..., None, None]
    places = matrix[:, :, 0] * across + matrix[:, :, 1] * down[:, None] + matrix[:, :, 2]
    left, top = places.floor_().long().split(1, 1)
    column, row = left.clamp(0, width - 1), top.clamp(0, height - 1)
    index = (row * width + column).flatten(2).expand(-1, values.shape[1], -1)
    return values.flatten(2).gather(2, index).unflatten(2, size), (column == left) & (row == top)
