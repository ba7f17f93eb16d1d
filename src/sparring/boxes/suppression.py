"""Hard and soft non-maximum suppression, with variance voting."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.boxes.reference import LIMIT
from sparring.core.errors import InputError, require, require_counts

_METHODS = ("hard", "linear", "gaussian")


class Kept(NamedTuple):
    """The K boxes that are left, by image and then by falling score."""

    indices: Tensor  # K: into the boxes that were given, for their labels, images and variances
    boxes: Tensor  # K x 4, after any voting
    scores: Tensor  # K, after any softening


def nms(
    boxes: Tensor,
    scores: Tensor,
    log_variance: Tensor | None = None,
    *,
    labels: Tensor | None = None,
    images: Tensor | None = None,
    method: str = "hard",
    iou: float = 0.5,
    softness: float = 0.5,
    voting: float = 0.02,
    min_score: float = 0.001,
    limit: int | None = None,
) -> Kept:
    """Keep the best of N x 4 boxes (left, top, right, bottom) that overlap. It has no gradient.

    Boxes meet only within the same of the N `labels` and `images`. Those that overlap a kept one by
    more than `iou` are dropped ("hard") or scaled by 1 - IoU ("linear"); "gaussian" scales each by
    exp(-IoU^2 / softness). With an N x 4 `log_variance`, each edge of a kept box becomes the mean
    of its neighbours', weighted by exp(-(1 - IoU)^2 / voting) / variance. `limit` is per image.
    """
    from sparring.boxes.suppression_kernel import suppress

    _check(boxes, scores, log_variance, labels, images)
    require(method in _METHODS, "method", method, ", ".join(_METHODS))
    require(0 <= iou <= 1, "iou", iou, "a share from 0 to 1")
    require(not math.isnan(min_score), "min_score", min_score, "a number")
    for name, value in (("softness", softness), ("voting", voting)):
        require(0 < value < math.inf, name, value, "a number above 0")
    require_counts(limit=limit)

    # Each choice depends on the one before, so this is work for the CPU, wherever the boxes are.
    corners, merit = _array(boxes), _array(scores)
    if method != "hard" and (merit[merit >= min_score] < 0).any():
        raise InputError("Soft NMS scales scores, so they cannot be negative. Give probabilities.")
    image, label = (np.zeros(len(merit)) if t is None else _array(t) for t in (images, labels))
    order = np.lexsort((label, image))
    order = order[merit[order] >= min_score]
    changes = np.flatnonzero((np.diff(image[order]) != 0) | (np.diff(label[order]) != 0)) + 1
    ends = np.append(changes, len(order))
    alpha = np.empty((0, 4)) if log_variance is None else _array(log_variance).take(order, 0)
    voted, final = np.empty((len(order), 4)), np.full(len(order), np.nan)
    rule = (_METHODS.index(method), *map(float, (iou, softness, voting, min_score)))
    given = (corners.take(order, 0), merit[order], np.exp(-alpha.clip(-LIMIT, LIMIT)))
    suppress(given, ends, rule, limit or len(order), np.arange(len(order)), voted, final)

    kept = np.flatnonzero(~np.isnan(final))
    kept = kept[np.lexsort((order[kept], -final[kept], image[order[kept]]))]
    if limit is not None:
        owners = image[order[kept]]
        kept = kept[np.arange(len(kept)) - np.searchsorted(owners, owners) < limit]
    index, new_boxes, new_scores = (torch.from_numpy(each[kept]) for each in (order, voted, final))
    return Kept(index.to(boxes.device), new_boxes.to(boxes), new_scores.to(scores))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float64).numpy()


def _check(boxes: Tensor, scores: Tensor, *others: Tensor | None) -> None:
    count = len(boxes) if torch.is_tensor(boxes) and boxes.ndim else 0
    names = ("boxes", "scores", "log_variance", "labels", "images")
    for name, given in zip(names, (boxes, scores, *others), strict=True):
        shape = (count, 4) if name in ("boxes", "log_variance") else (count,)
        if given is None and name not in names[:2]:
            continue
        if not isinstance(given, Tensor) or given.shape != shape:
            found = tuple(given.shape) if isinstance(given, Tensor) else type(given).__name__
            raise InputError(f"{name} is {found}. Give a tensor of the shape {shape}.")
        if name in names[:3] and not (
            given.is_floating_point() and np.isfinite(_array(given)).all()
        ):
            raise InputError(
                f"{name} must hold finite floats. Convert it, or drop the other boxes."
            )
