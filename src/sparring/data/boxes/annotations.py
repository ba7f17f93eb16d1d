"""From the boxes that a file states to boxes on the picture as a viewer shows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError
from sparring.data.boxes.checks import Faults, mended
from sparring.data.image_folders import FileSource
from sparring.data.labels.parsing import Labels, as_number
from sparring.data.source import DamagedImageError, Source

Rows = NDArray[np.float64]  # K x 6, as in `Source.boxes`


@dataclass(frozen=True)
class Drawing:
    """One picture's boxes as they were written down."""

    picture: str  # from the root
    place: str  # how a message refers to the boxes
    rows: Rows
    stated: tuple[float, float] | None = None  # the height and width on which they were drawn
    relative: bool = False  # corners are shares of the picture's sides


def stated_size(height: object, width: object) -> tuple[float, float] | None:
    """None where a tool left the size out, or wrote 0 for it."""
    sides = as_number(height) or 0, as_number(width) or 0
    return sides if min(sides) >= 1 else None


def as_rows(rows: Sequence[Sequence[float]]) -> Rows:
    return np.array(rows, np.float64).reshape(-1, 6)


def open_drawings(
    name: str, root: Path, drawings: Sequence[Drawing], faults: Faults, classes: Labels
) -> Source:
    """With no box at all there are no labels."""
    source = FileSource(name, root, [drawing.picture for drawing in drawings], None)
    if not any(len(drawing.rows) for drawing in drawings):
        source.notes.append(("labels-not-used", f"No image of {name} has a box."))
        return source
    boxes = []
    for position, drawing in enumerate(drawings):
        try:
            size, orientation = source.view(position)
        except DamagedImageError:  # reported when the image itself is asked for
            boxes.append(np.empty((0, 6), np.float32))
        else:
            rows = _on_picture(drawing, size, orientation, faults)
            boxes.append(mended(rows, size, drawing.place, faults))
    if not any(map(len, boxes)) and faults.notes():
        raise InputError(f"No box of {name} can be used. {faults.notes()[0][1]} Check the corners.")
    source.set_boxes(boxes, classes, faults.notes())
    return source


def _on_picture(drawing: Drawing, size: tuple[int, int], orientation: int, faults: Faults) -> Rows:
    rows, stated = drawing.rows, drawing.stated
    if drawing.relative:
        return _scaled(rows, (1, 1), size)
    if stated is None or stated == size or not len(rows):
        return rows
    sideways = stated == size[::-1]
    if (sideways and orientation < 5) or (_fits(rows, size) and not _fits(rows, stated)):
        faults.add("stated-size-wrong", drawing.place)
        return rows
    if sideways:
        faults.add("boxes-turned", drawing.place)
        return _turned(rows, size, orientation)
    faults.add("boxes-rescaled", drawing.place)
    return _scaled(rows, stated, size)


def _fits(rows: Rows, size: tuple[float, float]) -> bool:
    return bool((rows[:, :4] <= np.tile(size[::-1], 2) * 1.02 + 1).all())


def _scaled(rows: Rows, old: tuple[float, float], new: tuple[int, int]) -> Rows:
    across, down = new[1] / old[1], new[0] / old[0]
    scaled: Rows = rows * np.array([across, down, across, down, 1, 1])
    return scaled


def _turned(rows: Rows, size: tuple[int, int], orientation: int) -> Rows:
    """EXIF's orientations 5 to 8: a transposition, and then no flip, across, both or down."""
    rows = rows[:, [1, 0, 3, 2, 4, 5]]
    if orientation in (6, 7):
        rows[:, [0, 2]] = size[1] - rows[:, [2, 0]]
    if orientation in (7, 8):
        rows[:, [1, 3]] = size[0] - rows[:, [3, 1]]
    return rows
