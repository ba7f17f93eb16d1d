"""From a detector's candidates to the boxes that it reports."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.boxes import nms
from sparring.boxes.geometry import area, clipped
from sparring.core.dense import EDGES, LOG_VARIANCE, ODDS, Dense

MOST_BOXES = 100  # of an image, that COCO scores; a detector's limit, unless it has its own
_CANDIDATES = 1000  # that enter NMS at first; more follow if too few of them are left
_LEAST_VOTER = 0.01  # below this score a candidate is background, whose variance was never trained


class Detections(NamedTuple):
    """One image's K boxes, by falling score."""

    boxes: Tensor  # K x 4
    sigmas: Tensor  # K x 4, in pixels; NaN from a detector without variances
    scores: Tensor
    labels: Tensor
    candidates: Tensor  # the one that each came from

    def above(self, min_score: float) -> "Detections":
        count = int((self.scores >= min_score).sum())
        return Detections(*(each[:count] for each in self))

    def as_truth(self) -> Tensor:
        """K x 6, as in a `Batch`."""
        return self._replace(scores=torch.zeros_like(self.scores)).as_table()

    def as_table(self) -> Tensor:
        """K x 6: the edges, the class and the score."""
        return torch.cat([self.boxes, self.labels[:, None], self.scores[:, None]], 1)


_NONE = torch.empty(0, dtype=torch.int64)
NOTHING = Detections(torch.empty(0, 4), torch.empty(0, 4), torch.empty(0), _NONE, _NONE)


def decoded(
    dense: Tensor, reading: Dense, size: tuple[int, int], *, method: str = "hard", vote: bool = True
) -> list[Detections | None]:
    """Each image's boxes, on the CPU; None where the output is not finite."""
    return [
        _decoded(each, reading, size, method, vote) if _is_finite(each) else None
        for each in dense.detach().cpu()
    ]


def _is_finite(dense: Tensor) -> bool:
    # Odds of -inf rule a class out, and are fine.
    return bool(dense[:, : ODDS.start].isfinite().all() and (dense[:, ODDS] < math.inf).all())


def _decoded(
    dense: Tensor, reading: Dense, size: tuple[int, int], method: str, vote: bool
) -> Detections:
    boxes, odds = dense[:, EDGES], dense[:, ODDS]
    corner, end = boxes[-1, :2].repeat(2), boxes[-1, 2:].repeat(2)
    inside = boxes.clamp(corner, end) if reading.clips_last else clipped(boxes, size)
    boxes = boxes if reading.clips_last else inside
    odds, likeliest = odds.max(1, keepdim=True) if reading.exclusive else (odds, None)
    chances = odds.sigmoid() * ((area(inside) > 0) | reading.clips_last)[:, None]
    limit, possible = reading.limit or MOST_BOXES, int((chances > reading.least_score).sum())
    overlap = 1.0 if reading.distinct else reading.nms_iou
    suppress = partial(nms, method=method, iou=overlap, min_score=0, limit=limit)
    count = _CANDIDATES
    while True:
        pairs = chances.flatten().topk(min(count, possible), sorted=False).indices.sort().values
        scores, order = chances.flatten()[pairs].sort(descending=True, stable=True)
        pairs = pairs[order]  # of equals the first wins, as in the libraries
        candidates, labels = pairs // odds.shape[1], pairs % odds.shape[1]
        labels = labels if likeliest is None else likeliest[candidates, 0]
        kept = suppress(boxes[candidates], scores, labels=labels)
        if len(kept.indices) == limit or count >= possible:
            break
        count *= 8
    own, edges, spread = (
        kept.indices,
        inside[candidates[kept.indices]],
        dense[candidates, LOG_VARIANCE],
    )
    if vote and reading.variances and not reading.distinct:
        voters = slice(int((scores >= _LEAST_VOTER).sum()))
        voted = suppress(
            boxes[candidates[voters]], scores[voters], spread[voters], labels=labels[voters]
        )
        edges = inside[candidates].index_copy(0, voted.indices, voted.boxes)[own]
    sigmas = (spread[own] / 2).exp() if reading.variances else torch.full_like(edges, math.nan)
    return Detections(edges, sigmas, kept.scores, labels[own], candidates[own])
