"""Masks that are drawn from each object's outline: COCO's polygons and runs, and YOLO's polygons.

What no object covers is the background, and where two overlap the smaller is on top.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparring.data.image_files import PictureSource
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels, as_number, name_key
from sparring.data.masks.coding import Masks, Stored
from sparring.data.masks.files import turned
from sparring.data.masks.legends import Legend
from sparring.data.source import DamagedImageError, Source

Size = tuple[int, int]
# An image's objects, each a class's code and COCO's `segmentation`, and the size they are drawn at.
Outlines = tuple[Sequence[tuple[int, object]], tuple[float, float] | None]

_FINE = 5  # steps to a pixel, to which COCO's tools round a polygon


def with_outlines(
    source: PictureSource,
    outlines: Callable[[int], Outlines],
    classes: Labels,
    options: LabelOptions,
) -> Source:
    names, ids = classes.names, classes.ids
    first = int(not names or name_key(names[0]) != "background")
    if first and names:
        names, ids = ("background", *names), ids and (0, *ids)

    def read(position: int) -> Stored:
        (upright, orientation), (objects, stated) = source.view(position), outlines(position)
        size = upright[::-1] if orientation >= 5 and stated == upright[::-1] != upright else upright
        if stated not in (None, size):
            raise DamagedImageError(f"is {size[0]} x {size[1]}, unlike the size that is stated")
        mask, areas = np.zeros(size, np.int32), np.full(size, np.inf, np.float32)
        for code, outline in objects:
            covered = _covered(outline, size)
            area = np.count_nonzero(covered)
            covered &= areas >= area
            mask[covered], areas[covered] = code + first, area
        return Stored(mask if size == upright else turned(mask, upright, orientation))

    Masks(source, read, options, Legend(names, ids=ids, is_final=True))
    return source


def _covered(outline: Any, size: Size) -> NDArray[np.bool_]:
    if isinstance(outline, dict):
        return _decoded(outline, size)
    if not isinstance(outline, list) or not outline:
        raise DamagedImageError("has an object with only a box, and no outline")
    covered = np.zeros(size, bool)
    for polygon in outline if isinstance(outline[0], list) else [outline]:
        numbers = list(map(as_number, polygon)) if isinstance(polygon, list) else [None]
        if None in numbers or len(numbers) % 2:
            raise DamagedImageError("has an outline that is not a list of x, y, x, y and so on")
        points = np.array(numbers, float).reshape(-1, 2)
        if np.abs(points).max(initial=0) > 4 * max(size):
            raise DamagedImageError("has an outline that lies far outside it")
        covered |= _filled(points, size)
    return covered


def _filled(points: NDArray[Any], size: Size) -> NDArray[np.bool_]:
    """Each column is filled between the places at which edges cross its middle."""
    corners = (_FINE * points + 0.5).astype(np.int64)
    crossings = np.zeros((size[0] + 1, size[1]), np.uint8)
    for start, end in zip(corners, np.roll(corners, 1, 0), strict=True):
        along = int(abs(end - start).argmax())
        start, end = (start, end) if start[along] <= end[along] else (end, start)
        steps = end[along] - start[along]
        path = start + np.arange(steps + 1)[:, None] * ((end - start) / max(steps, 1)) + 0.5
        path[:, along] -= 0.5
        walked = path.astype(np.int64)
        across, down = np.minimum(walked[1:], walked[:-1])[walked[1:, 0] != walked[:-1, 0]].T
        middle = (across % _FINE == _FINE // 2) & (across >= 0) & (across < _FINE * size[1])
        rows = np.ceil((down[middle] + 0.5) / _FINE - 0.5).clip(0, size[0]).astype(np.int64)
        crossings[rows, across[middle] // _FINE] ^= 1
    return np.bitwise_xor.accumulate(crossings[:-1]).view(bool)


def _decoded(runs: dict[str, Any], size: Size) -> NDArray[np.bool_]:
    """Runs go down the columns, outside and inside in turn."""
    counts = runs.get("counts")
    counts = _unpacked(counts) if isinstance(counts, str) else counts
    is_sound = isinstance(counts, list) and all(isinstance(n, int) and n >= 0 for n in counts)
    if not is_sound or runs.get("size") != list(size) or sum(counts or ()) != size[0] * size[1]:
        raise DamagedImageError(f"has an RLE mask that does not fill its {size[0]} x {size[1]}")
    inside: NDArray[np.bool_] = np.arange(len(counts or ())) % 2 == 1
    return inside.repeat(np.array(counts)).reshape(size[::-1]).T


def _unpacked(text: str) -> list[int]:
    """Five bits a character, lowest first. From the fourth on, less the count before the last."""
    counts: list[int] = []
    value = bits = 0
    for digit in (ord(character) - 48 for character in text):
        value, bits = value | (digit & 31) << bits, bits + 5
        if not digit & 32 or bits > 60:
            value -= (digit >> 4 & 1) << bits  # the last bit is the sign
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = bits = 0
    return counts
