"""Finding a letterbox's padding in a batch, by its colour. It is no part of the image."""

import torch
from torch import Tensor

from sparring.core.preprocessing import Preprocessing

_PADDING_WEIGHT = 8  # against a pixel of any other colour, of which the image has nearly all


def padding_of(x: Tensor, preprocessing: Preprocessing) -> Tensor:
    """N x 1 x H x W: whether each pixel of the letterboxed `x` is padding."""
    height, width = x.shape[2:]
    if preprocessing.cuts_padding:
        sizes = torch.tensor(unpadded_sizes(x, preprocessing), device=x.device).view(-1, 2)
        rows = torch.arange(height, device=x.device) >= sizes[:, :1]
        columns = torch.arange(width, device=x.device) >= sizes[:, 1:]
    else:
        plain = _has_its_colour(x, preprocessing)
        rows, columns = _at_either_end(plain.all(2)), _at_either_end(plain.all(1))
    return (rows[:, :, None] | columns[:, None, :])[:, None]


def unpadded_boxes(x: Tensor, preprocessing: Preprocessing) -> Tensor:
    """N x 4: the left, top, right and bottom of each image within its padding."""
    padding = padding_of(x, preprocessing)[:, 0]
    lines = [padding.all(1).int(), padding.all(2).int()]
    ends = [each.shape[1] - each.flip(1).argmin(1) for each in lines]
    return torch.stack([*(each.argmin(1) for each in lines), *ends], 1).float()


def unpadded_sizes(x: Tensor, preprocessing: Preprocessing) -> list[tuple[int, int]]:
    """Each image's height and width, where the padding is below it and to its right."""
    votes = 1 - (1 + _PADDING_WEIGHT) * _has_its_colour(x, preprocessing).int()
    best, corners = votes.cumsum(1).cumsum(2).flatten(1).max(1)
    height, width = x.shape[2:]
    return [
        (corner // width + 1, corner % width + 1) if total > 0 else (height, width)
        for total, corner in zip(best.tolist(), corners.tolist(), strict=True)
    ]


def _has_its_colour(x: Tensor, preprocessing: Preprocessing) -> Tensor:
    colour = x.new_tensor(preprocessing.padding).view(-1, 1, 1) / 255
    return ((x.detach() - colour).abs() < 1e-6).all(1)


def _at_either_end(flags: Tensor) -> Tensor:
    """Of N x length flags, those in an unbroken run from the first or to the last."""
    gaps = (~flags).cumsum(1)
    return flags & ((gaps == 0) | (gaps == gaps[:, -1:]))
