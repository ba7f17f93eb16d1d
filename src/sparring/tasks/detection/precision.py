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
from sparring.tasks.detection.decoding import MOST_BOXES
from sparring.tasks.detection.matching import counted, fit_to_difficult
from sparring.tasks.detection.record import SIZES

_IOUS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_STRICTNESS = {"ap50": 0, "ap75": 5, "ap90": 8}  # places among those IoUs
_BINS = 4096  # for each unit of log-odds, as an attack crowds the scores near 0 and 1
_FALSE, _TRUE, _IGNORED = "0", "1", "-"
_ROUNDING = 1e-5  # of an area, on its way to the model's pixels and back


def precision_stats(truth: Tensor, boxes: Tensor, pixel: float | None = None) -> Stats:
    """For one image. `boxes` is K x 6: the edges, the class and the score.

    Crowds are as in pycocotools, and difficult objects as in the Pascal VOC kit. Given the area of
    a `pixel` in the stored image, each of `SIZES` is counted too, under its own name.
    """
    stats, truth = Stats({"sized": 1} if pixel else {}), truth.double()
    boxes = boxes[boxes[:, 5].argsort(descending=True, stable=True)[:MOST_BOXES]].double()
    spans = {"": (0, np.inf)} | {f"{name}/": span for name, span in SIZES.items() if pixel}
    least, most = np.array(list(spans.values())).T[..., None] ** 2 / (pixel or 1)

    def is_of_size(table: Tensor) -> NDArray[np.bool_]:  # a box on a border is of both sizes
        areas = area(table).numpy()
        return np.array((areas >= least * (1 - _ROUNDING)) & (areas <= most * (1 + _ROUNDING)))

    wanted, crowds = is_of_size(truth) & counted(truth).numpy(), truth[:, 5] == CROWD
    for scope, own in zip(spans, wanted, strict=True):
        for label in truth[own, 4].tolist():
            stats[f"{scope}objects/{label:.0f}"] += 1
    edges, alike = boxes[:, None, :4], boxes[:, 4, None] == truth[:, 4]
    inside = shared_area(edges, truth[:, :4]) / area(edges).clamp_min(1e-9)
    fits = (inside.where(crowds, iou(edges, truth[:, :4]) * counted(truth)) * alike).numpy()
    left_out = fit_to_difficult(boxes[:, :4], boxes[:, 4], truth).numpy()[:, None] >= _IOUS
    # Boxes x sizes x IoUs. A box that matches nothing is false only for its own size.
    fates = np.where(is_of_size(boxes).T[..., None] & ~left_out[:, None], _FALSE, _IGNORED)
    free = np.ones((len(spans), len(_IOUS), len(truth)), bool)
    for box in np.flatnonzero(fits.max(1, initial=0) >= _IOUS[0]):
        fitting = free & (fits[box] >= _IOUS[:, None]) & ~left_out[box, :, None]
        merit = fitting * (fits[box] + wanted[:, None])  # an object that counts comes first
        size, strictness = np.nonzero(fitting.any(2))
        best = len(truth) - 1 - merit[size, strictness, ::-1].argmax(1)  # COCO's last of equals
        fates[box, size, strictness] = np.where(wanted[size, best], _TRUE, _IGNORED)
        free[size, strictness, best] = crowds.numpy()[best]

    bins = (_BINS * torch.logit(boxes[:, 5], 1e-15)).round().tolist()
    for label, score, own in zip(boxes[:, 4].tolist(), bins, fates.tolist(), strict=True):
        for scope, fate in zip(spans, map("".join, own), strict=True):
            if fate.strip(_IGNORED):
                stats[f"{scope}boxes/{label:.0f} {score:.0f} {fate}"] += 1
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
