"""Average precision as something to descend: each object's rank among an image's false boxes.

Average precision ranks the boxes of a whole set, but an image is attacked alone. So its false boxes
of other classes count a little too, in place of those that other images will add.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sparring.boxes.geometry import iou
from sparring.core.dense import Dense
from sparring.tasks.detection.matching import MATCH

STEEP = 16.0  # log-odds for each unit of IoU by which a candidate misses
NEAR = 0.5  # log-odds within which two boxes may well change places
_OTHER_CLASS = 0.1
_BALANCE = 0.5  # at 1 each class of an image would weigh the same, and at 0 each object


class FalseBoxes(NamedTuple):
    """N x K each, by falling odds."""

    odds: Tensor
    classes: Tensor
    share: Tensor  # near 1 for a box that fits no object, and that NMS keeps


def likeliest_false(
    odds: Tensor, boxes: Tensor, truth: Tensor, reading: Dense, count: int
) -> FalseBoxes:
    """Of N x candidates x classes `odds`, which are very low for whatever is not to count."""
    if reading.exclusive:
        best, classes = odds.max(2)
        odds, candidates = best.topk(min(count, best.shape[1]))
        classes = classes.gather(1, candidates)
    else:
        width = odds.shape[2]
        odds, pairs = odds.flatten(1).topk(min(count, odds[0].numel()))
        candidates, classes = pairs // width, pairs % width
    boxes = boxes.take_along_dim(candidates[..., None], 1)
    fit = iou(boxes[:, :, None], truth[:, None, :, :4]) * (
        classes[..., None] == truth[:, None, :, 4]
    )
    share = torch.sigmoid(STEEP * (MATCH - fit.amax(2)))
    if not reading.distinct:
        overlaps = iou(boxes.detach()[:, :, None], boxes.detach()[:, None]) > reading.nms_iou
        surer = (overlaps & (classes[..., None] == classes[:, None])).tril(-1).sum(2)
        share = share * (1.0 + surer) ** -1.5
    return FalseBoxes(odds, classes, share)


def precisions(presence: Tensor, classes: Tensor, false: FalseBoxes) -> Tensor:
    """N x objects, from 0 to 1: the root of the precision at each object's own odds."""
    alike = torch.where(false.classes[:, None] == classes[..., None], 1.0, _OTHER_CLASS)
    ahead = step((false.odds[:, None] - presence[..., None]) / NEAR)
    return (1 + (false.share[:, None] * alike * ahead).sum(2)).rsqrt()


def class_weights(classes: Tensor, chosen: Tensor) -> Tensor:
    """N x objects. Every class counts the same in the mean, so a rare one's objects count more."""
    alike = ((classes[..., None] == classes[:, None]) & chosen[:, None]).sum(2)
    return chosen * alike.clamp_min(1) ** -_BALANCE


def rival_odds(odds: Tensor) -> Tensor:
    """For each candidate and class, those of the likeliest other class."""
    best, which = odds.topk(2, 2)
    return best[..., :1].expand_as(odds).scatter(2, which[..., :1], best[..., 1:])


def step(lead: Tensor) -> Tensor:
    """From 0 to 1, as a sigmoid, but with long tails: what is far from changing is still pulled."""
    ahead, length = lead > 0, (lead.square() + 4).sqrt()
    tail = 2 / (length * (length + torch.where(ahead, lead, -lead)))
    return torch.where(ahead, 1 - tail, tail)
