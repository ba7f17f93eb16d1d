"""Tables with a row for each box, as TensorFlow's tutorials, Roboflow and Kaggle have them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparring.core.dense import CROWD, DIFFICULT
from sparring.core.errors import InputError
from sparring.data.boxes.annotations import Drawing, as_rows, open_drawings, stated_size
from sparring.data.boxes.checks import Faults
from sparring.data.image_folders import FileSource
from sparring.data.labels.columns import column_key, find_column
from sparring.data.labels.parsing import (
    as_index,
    as_number,
    is_gap,
    is_true,
    labels_from_array,
    labels_from_cells,
)
from sparring.data.source import DamagedImageError, Source
from sparring.data.tables.header import PictureTable

_Numbers = NDArray[np.float64]  # a row for each box

# What a box's four numbers may mean, and the matrix that takes them to its corners.
_CORNERS, _SIZE, _CENTRE = "xmin,ymin,xmax,ymax", "xmin,ymin,w,h", "x_center,y_center,w,h"
_TO_CORNERS: dict[str, NDArray[Any]] = {
    _CORNERS: np.eye(4),
    _SIZE: np.kron([[1, 1], [0, 1]], np.eye(2)),
    _CENTRE: np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)),
}
_SIDES = ("w h", "width height")
_CENTRES = ("xcenter ycenter", "xcentre ycentre", "centerx centery", "cx cy", "xc yc")
_HEADERS = {
    "xmin ymin xmax ymax": (_CORNERS,),
    "minx miny maxx maxy": (_CORNERS,),
    "x1 y1 x2 y2": (_CORNERS,),
    "x0 y0 x1 y1": (_CORNERS,),
    "left top right bottom": (_CORNERS,),
    "xtl ytl xbr ybr": (_CORNERS,),
    **{f"{at} {sides}": (_SIZE,) for at in ("xmin ymin", "x1 y1", "left top") for sides in _SIDES},
    **{f"{at} {sides}": (_CENTRE,) for at in _CENTRES for sides in _SIDES},
    **{f"x y {sides}": (_SIZE, _CENTRE) for sides in _SIDES},
}
_PREFIX = re.compile(r"^(bbox|box|roi|bb)(?=.)")
_ONE_CELL = ("bbox", "box", "boundingbox", "bboxes", "boxes")
_STATED = (("imageheight", "imgheight", "height"), ("imagewidth", "imgwidth", "width"))
_IGNORED = ("iscrowd", "difficult", "isgroupof")


@dataclass(frozen=True)
class BoxColumns:
    numbers: tuple[int, ...]  # four columns, or one whose cells hold four numbers
    readings: tuple[str, ...]
    height: int | None = None  # of the image
    width: int | None = None
    ignored: int | None = None

    @property
    def places(self) -> tuple[int | None, ...]:
        return *self.numbers, self.height, self.width, self.ignored


def find_box_columns(table: PictureTable, but: Sequence[int]) -> BoxColumns | None:
    """`but` are the columns that are known to hold labels."""
    free = [place for place in range(len(table.header)) if place not in (table.image, *but)]
    if not table.headed:  # four numbers in a row, with the class before or after them
        run = [place for place in free if _holds_numbers(table.columns[place])]
        if len(run) != 4 or run[3] - run[0] != 3 or len(table.header) != 6:
            return None
        return BoxColumns(tuple(run), (_CORNERS, _SIZE))
    keys = {place: column_key(table.header[place]) for place in free}
    # Beside 'bbox_width', 'width' is the image's.
    by_name = {key: place for place, key in keys.items()} | {
        _PREFIX.sub("", key): place for place, key in keys.items() if _PREFIX.match(key)
    }
    forms = {**_HEADERS, **dict.fromkeys(_ONE_CELL, (_CORNERS, _SIZE))}
    for names, readings in forms.items():
        numbers = tuple(by_name[name] for name in names.split() if name in by_name)
        if len(numbers) == len(names.split()):
            rest = ["" if place in numbers else name for place, name in enumerate(table.header)]
            extras = (find_column(rest, each) for each in (*_STATED, _IGNORED))
            return BoxColumns(numbers, readings, *extras)
    return None


def open_box_table(
    table: PictureTable,
    rows: Sequence[int],
    columns: BoxColumns,
    classes: Sequence[str] | None,
    known: Sequence[str],
) -> Source:
    """The images of `rows`. The other splits' rows count towards the classes and the reading.

    `classes` are each row's. With none, every box is an 'object'. They may be some of `known`.
    """
    name, files = str(table.path), table.files
    if len(columns.numbers) > 1:
        table.refuse_thousands(columns.numbers)
    boxes = {row: box for row in range(len(files)) if (box := _box(table, columns, row))}
    cells = ["object" if classes is None else classes[row] for row in boxes]
    if not all(cells):
        place = table.place(list(boxes)[cells.index("")])
        raise InputError(f"{place} has a box with no class. Fill it in or delete the line.")
    labels = labels_from_cells(cells, known)
    if None not in (indices := list(map(as_index, labels.names))):
        labels = labels_from_array([indices[code] for code in labels.codes], name)
        labels = replace(labels, width=int(labels.codes.max(initial=0)) + 1)
    numbers = np.array(list(boxes.values()), np.float64).reshape(-1, 4)
    relative = bool(numbers.max(initial=0) < 1.01 and (numbers % 1).any())
    stated: dict[str, tuple[float, float] | None] = dict.fromkeys(files)
    if columns.height is not None and columns.width is not None:
        table.refuse_thousands([columns.height, columns.width])
        sizes = map(stated_size, table.columns[columns.height], table.columns[columns.width])
        stated |= {file: size for file, size in zip(files, sizes, strict=True) if size}
    reading = columns.readings[0]
    if len(columns.readings) > 1 and boxes:
        owners = [files[row] for row in boxes]
        extents = np.ones((1, 2)) if relative else _extents(name, table.root, owners, stated)
        reading = _reading(table, columns.readings, numbers, extents, relative=relative)
    ignored = np.zeros(len(boxes))
    if (at := columns.ignored) is not None:
        kind = DIFFICULT if column_key(table.header[at]) == "difficult" else CROWD
        ignored[[is_true(table.columns[at][row]) for row in boxes]] = kind
    drawn = np.column_stack([numbers @ _TO_CORNERS[reading], labels.codes, ignored])
    by_row = dict(zip(boxes, drawn.tolist(), strict=True))
    own: dict[str, list[list[float]]] = {files[row]: [] for row in rows}
    for row in filter(by_row.__contains__, rows):
        own[files[row]].append(by_row[row])
    drawings = [
        Drawing(file, f"'{file}' of {table.path.name}", as_rows(each), stated[file], relative)
        for file, each in own.items()
    ]
    source = open_drawings(name, table.root, drawings, Faults(), labels)
    source.has_columns, source.columns = True, table.rows(rows).readers(list(own))
    return source


def _holds_numbers(cells: Sequence[str]) -> bool:
    return all(is_gap(cell) or as_number(cell) is not None for cell in set(cells))


def _box(table: PictureTable, columns: BoxColumns, row: int) -> list[float]:
    """Empty for a row that only lists an image, as background."""
    cells = [table.columns[place][row] for place in columns.numbers]
    if len(cells) == 1:
        cells = re.split(r"[\s,;]+", cells[0].strip("[]() "))
    if all(map(is_gap, cells)):
        return []
    numbers = [number for cell in cells if (number := as_number(cell)) is not None]
    if len(numbers) != 4 or len(cells) != 4:
        raise InputError(
            f"{table.place(row)} has the box {cells!s:.100}. Give four numbers, and a row for each "
            "box."
        )
    return numbers


def _extents(
    name: str, root: Path, owners: Sequence[str], stated: dict[str, tuple[float, float] | None]
) -> _Numbers:
    """The width and height of each box's image. One that cannot be read has room for any box."""
    source, sizes = FileSource(name, root, list(stated), None), {}
    for position, (file, size) in enumerate(stated.items()):
        with suppress(DamagedImageError):
            sizes[file] = size or source.size(position)
    return np.array([sizes.get(file, (np.inf, np.inf))[::-1] for file in owners], np.float64)


def _reading(
    table: PictureTable,
    readings: Sequence[str],
    numbers: _Numbers,
    extents: _Numbers,
    *,
    relative: bool,
) -> str:
    """Where the header leaves it open, the one reading that keeps the boxes in their images."""

    def fits(reading: str) -> bool:
        corners = numbers @ _TO_CORNERS[reading]
        low, high, slack = corners[:, :2], corners[:, 2:], 0.001 if relative else 1
        inside = (low >= -slack) & (low <= high) & (high <= extents + slack)
        return bool(inside.all(1).mean() >= 0.99)  # real sets have a few faulty boxes

    fitting = [each for each in dict.fromkeys([*readings, _CENTRE]) if fits(each)]
    if not relative and _CENTRE in fitting[1:]:
        fitting.remove(_CENTRE)  # in pixels, x and y are a corner wherever they can be
    if len(fitting) != 1 or (fitting == [_CENTRE] and not relative):
        raise InputError(
            f"Neither the header nor the values of {table.path} say what a box's four numbers are. "
            f"Give them four columns named {_CORNERS} or {_SIZE} or {_CENTRE}."
        )
    return fitting[0]
