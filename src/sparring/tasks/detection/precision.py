"""COCO's average precision, from histograms of scores that add up over images.

Each box is matched within its own image, at each of COCO's ten IoUs, and counted under its class,
its score's bin and how it fared. Only the ranking of all the boxes is left for the end.
"""

from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.boxes.geometry import area, iou, shared_area
from sparring.core.dense import CROWD
from sparring.core.stats import Stats
from sparring.tasks.detection.matching import counted, fit_to_difficult

_IOUS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_STRICTNESS = {"ap50": 0, "ap75": 5, "ap90": 8}  # places among those IoUs
_BINS = 4096  # for each unit of log-odds, as an attack crowds the scores near 0 and 1
_FALSE, _TRUE, _IGNORED = "0", "1", "-"


def precision_stats(truth: Tensor, boxes: Tensor) -> Stats:
    """For one image. `boxes` is K x 6: the edges, the class and the score.

    Crowds are as in pycocotools, and difficult objects as in the Pascal VOC kit.
    """
    stats, truth = Stats(), truth.double()
    boxes = boxes[boxes[:, 5].argsort(descending=True, stable=True)].double()
    for label in truth[counted(truth), 4].tolist():
        stats[f"objects/{label:.0f}"] += 1
    edges, alike = boxes[:, None, :4], boxes[:, 4, None] == truth[:, 4]
    fits = (iou(edges, truth[:, :4]) * alike * counted(truth)).numpy()
    inside = shared_area(edges, truth[:, :4]) / area(edges).clamp_min(1e-9)
    in_crowd = (inside * alike * (truth[:, 5] == CROWD)).numpy().max(1, initial=0)
    difficult = fit_to_difficult(boxes[:, :4], boxes[:, 4], truth).numpy()
    bins = (_BINS * torch.logit(boxes[:, 5], 1e-15)).round().tolist()

    free = np.ones((len(_IOUS), len(truth)), bool)
    for box, label in enumerate(boxes[:, 4].tolist()):
        left_out = difficult[box] >= _IOUS
        fates = np.where(left_out | (in_crowd[box] >= _IOUS), _IGNORED, _FALSE)
        if fits[box].max(initial=0) >= _IOUS[0]:
            open_fits = fits[box] * free
            best = len(truth) - 1 - open_fits[:, ::-1].argmax(1)  # of equals, COCO takes the last
            hits = (open_fits.max(1) >= _IOUS) & ~left_out
            fates[hits], free[hits, best[hits]] = _TRUE, False
        stats[f"boxes/{label:.0f} {bins[box]:.0f} {''.join(fates)}"] += 1
    return stats


def precisions_by_class(stats: Stats) -> dict[int, NDArray[np.float64]]:
    """For each class that has objects, its average precision at each IoU."""
    entries: dict[str, list[tuple[int, str, int]]] = defaultdict(list)
    for name, count in stats.within("boxes").items():
        label, score, fates = name.split()
        entries[label].append((int(score), fates, count))
    return {
        int(label): _precisions(sorted(entries[label], reverse=True), objects)
        for label, objects in stats.within("objects").items()
    }


def average_precision(stats: Stats) -> dict[str, float]:
    """ap, ap50, ap75 and ap90; none of them where there are no objects."""
    if not (by_class := precisions_by_class(stats)):
        return {}
    means = np.mean([by_class[label] for label in sorted(by_class)], 0)
    return {"ap": float(means.mean())} | {k: float(means[at]) for k, at in _STRICTNESS.items()}


def _precisions(ranked: list[tuple[int, str, int]], objects: int) -> NDArray[np.float64]:
    if not ranked:
        return np.zeros(len(_IOUS))
    scores, fates, counts = zip(*ranked, strict=True)
    table = np.array(list(map(list, fates)))  # entries x IoUs
    ends = np.diff(scores, append=scores[-1] - 1) != 0  # boxes of one bin are taken together
    true, false = (
        ((table == fate) * np.array(counts)[:, None]).cumsum(0)[ends].T for fate in (_TRUE, _FALSE)
    )
    precision = true / np.maximum(true + false, 1)
    best_beyond = np.maximum.accumulate(np.pad(precision, ((0, 0), (0, 1)))[:, ::-1], 1)[:, ::-1]
    return np.array(
        [
            envelope[np.searchsorted(hits / objects, _RECALLS)].mean()
            for envelope, hits in zip(best_beyond, true, strict=True)
        ]
    )
