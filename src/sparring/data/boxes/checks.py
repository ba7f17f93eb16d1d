"""Boxes as rows of left, top, right, bottom, class and ignored: checking, keeping and cropping."""

from collections import Counter, defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.errors import InputError
from sparring.data.limits import check_boxes

Boxes = NDArray[np.float32]  # K x 6

PADDING = (0.0, 0.0, 0.0, 0.0, -1.0, 0.0)
_SLACK = 0.51  # pixels beyond an edge that rounding explains, and that are clipped without a word
_NAMED = 3  # places that a note names
_FAULTS = {
    "boxes-without-area": "Boxes with no area were dropped",
    "boxes-swapped": "Boxes with swapped corners were put in order",
    "boxes-clipped": "Boxes partly outside their image were clipped",
    "boxes-outside": "Boxes wholly outside their image were dropped",
    "images-without-boxes": "Images with no boxes were kept as background",
    "boxes-turned": "Images whose boxes were drawn before their EXIF rotation had them turned too",
    "boxes-rescaled": "Images of another size than their annotation states had their boxes scaled",
    "stated-size-wrong": "Images whose boxes fit them, unlike the stated size, kept their boxes",
    "boxes-without-image": "Annotations of images that are not there were left out",
}


class Faults:
    """Counts what was wrong with the boxes, and where."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._places: dict[str, dict[str, None]] = defaultdict(dict)  # the first few, in order

    def add(self, code: str, place: str, count: int = 1) -> None:
        self._counts[code] += count
        if count and len(self._places[code]) <= _NAMED:
            self._places[code][place] = None

    def notes(self) -> list[tuple[str, str]]:
        return [(code, self._message(code)) for code in _FAULTS if self._counts[code]]

    def _message(self, code: str) -> str:
        places = list(self._places[code])
        more = " and others" if len(places) > _NAMED else ""
        return f"{_FAULTS[code]}: {self._counts[code]:,}, in {', '.join(places[:_NAMED])}{more}."


def mended(rows: NDArray[np.float64], size: tuple[int, int], place: str, faults: Faults) -> Boxes:
    """Those of one image's boxes that have an area inside `size`, a height and a width."""
    check_boxes(len(rows), place)
    if not np.isfinite(rows).all():
        raise InputError(f"A box in {place} has a corner that is NaN or infinite. Mend it.")
    first, second, extent = rows[:, :2], rows[:, 2:4], np.array(size[::-1])
    low, high = np.minimum(first, second), np.maximum(first, second)
    boxes = np.hstack([low.clip(0, extent), high.clip(0, extent), rows[:, 4:]]).astype(np.float32)
    kept = (boxes[:, :2] < boxes[:, 2:4]).all(1)
    beyond = ((low < -_SLACK) | (high > extent + _SLACK)).any(1)
    outside = ~kept & beyond & (low < high).all(1)
    faults.add("boxes-without-area", place, int((~kept & ~outside).sum()))
    faults.add("boxes-swapped", place, int((kept & (first > second).any(1)).sum()))
    faults.add("boxes-clipped", place, int((kept & beyond).sum()))
    faults.add("boxes-outside", place, int(outside.sum()))
    faults.add("images-without-boxes", place, int(not kept.any()))
    inside: Boxes = boxes[kept]
    return inside


def cropped(boxes: Tensor, corners: Tensor, size: tuple[int, int]) -> Tensor:
    """N x B x 6 boxes as seen in windows of `size`, whose left and top are `corners`, N x 2.

    Boxes that are cropped away become padding, which goes to the end.
    """
    edges = boxes[..., :4] - corners.repeat(1, 2)[:, None]
    edges = edges.clamp_min(0).minimum(edges.new_tensor(size[::-1] * 2))
    gone = (boxes[..., 4] < 0) | (edges[..., :2] >= edges[..., 2:]).any(-1)
    boxes = boxes.new_tensor(PADDING).where(gone[..., None], torch.cat([edges, boxes[..., 4:]], -1))
    return boxes.take_along_dim(gone.byte().argsort(dim=1, stable=True)[..., None], 1)
