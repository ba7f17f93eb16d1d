"""Masks, which give a class for each pixel, and the maps of scores that they are read from."""

import torch
import torch.nn.functional as F
from torch import Tensor

IGNORED = 255  # a pixel with no class, in a label or in an answer


def enlarged(scores: Tensor, size: tuple[int, ...]) -> Tensor:
    """N x classes x h x w scores at the masks' size, as transformers and torchvision do it."""
    return scores if scores.shape[2:] == size else F.interpolate(scores, size, mode="bilinear")


def answered(scores: Tensor, size: tuple[int, ...]) -> Tensor:
    """N x H x W uint8: each pixel's class, or IGNORED where its scores are not finite."""
    masks = scores.new_empty((len(scores), *size), dtype=torch.uint8)
    for mask, own in zip(masks, scores.detach(), strict=True):  # one at a time, as they are large
        top, classes = enlarged(own[None], size)[0].max(0)
        mask.copy_(classes.masked_fill_(~top.isfinite(), IGNORED))
    return masks


def classes_second(maps: Tensor, x: Tensor) -> Tensor:
    """Where a model puts them last, as Keras does: only then has it the images' proportions."""

    def is_alike(height: int, width: int) -> bool:
        return abs(height * x.shape[3] - width * x.shape[2]) < max(x.shape[2:])

    if maps.ndim != 4 or maps.shape[2:] == x.shape[2:]:
        return maps
    first, last = maps.shape[1:3], maps.shape[2:]
    is_last = first == x.shape[2:] or (is_alike(*first) and not is_alike(*last))
    return maps.permute(0, 3, 1, 2) if is_last else maps
