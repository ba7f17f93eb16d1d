"""Tables that list pictures and their labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sparring.core.errors import InputError
from sparring.data.boxes.annotations import as_number
from sparring.data.boxes.table import BoxColumns, find_box_columns, open_box_table
from sparring.data.image_folders import FileSource
from sparring.data.labels.columns import (
    CLIENT_COLUMNS,
    LABEL_COLUMNS,
    UnknownLabelsError,
    find_given,
    find_label_column,
    given_column,
    is_bookkeeping,
    unknown_labels,
)
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels, as_index, labels_from_cells, tidied
from sparring.data.source import Source
from sparring.data.splits import TEST_NAMES, TRAIN_NAMES, Split, open_split, split_of
from sparring.data.tables.header import PictureTable, read_picture_table
from sparring.data.tables.image_paths import PictureFinder
from sparring.data.tables.label_rows import are_no_classes, label_rows, row_columns
from sparring.data.tables.rows import column_key, find_column

# Kaggle's form for ImageNet: a class and four corners, for each object of that class.
_CLASS_AND_CORNERS = re.compile(r"(\S+)(?: [0-9.]+){4}(?: \1(?: [0-9.]+){4})*")
_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "": 0}


def open_table(
    table: PictureTable, split: Split, options: LabelOptions, classes: Sequence[str] = ()
) -> Source:
    """`classes` are the training split's, which the labels may be some of."""
    given = _given_columns(table, options.label_column)
    boxes = find_box_columns(table, but=given)
    others = [
        place
        for place in range(len(table.header))
        if place != table.image and place not in (boxes.places if boxes else ())
    ]
    is_boxed = boxes is not None and not given and find_label_column(table.header) is not None
    if options.arrays and not (options.no_labels or is_boxed):
        numbers = [p for p in range(len(table.header)) if p != table.image]  # a box's too
        if places := given or row_columns(table, numbers, options.kind):
            return _open_arrays(table, label_rows(table, places, options.kind), split)
    places = [] if options.no_labels else given or _label_columns(table, others)
    is_one = len(places) == 1 and column_key(table.header[places[0]]) != "predictionstring"
    if options.kind == "any" and is_one and are_no_classes(table.columns[places[0]]):
        raise InputError(f"The labels of {table.path} are no classes. Name the --task.")
    open_rows = partial(_open_rows, boxes=boxes, places=places, options=options)
    if not (parts := _rows_by_split(table)):
        return open_rows(table, classes)
    # Every split has the classes of all of them, numbered alike.
    cells = _label_cells(table, places) if len(places) == 1 else None
    known = sorted({*classes, *filter(None, cells or ())})
    source = open_split(
        parts.items(),
        lambda rows: open_rows(table.rows(rows), known),
        split,
        labelled=not options.no_labels,
    )
    if rest := parts.get(None):
        message = f"Rows of {table.path} in no known split were left out: {len(rest):,}."
        source.notes.append(("images-left-out", message))
    return source


def _open_arrays(table: PictureTable, labels: Labels, split: Split) -> Source:
    def open_rows(rows: Sequence[int]) -> Source:
        assert labels.rows is not None
        if labels.absent == 0:  # lists, which hold the labels of all of an image's lines
            rows = sorted({table.files[row]: row for row in reversed(rows)}.values())
        return _with_classes(table.rows(rows), replace(labels, rows=labels.rows[list(rows)]))

    parts = _rows_by_split(table) or {None: list(range(len(table.files)))}
    return open_split(parts.items(), open_rows, split)


def _rows_by_split(table: PictureTable) -> dict[str | None, list[int]]:
    """Empty unless a column `split` names both a training and a test split."""
    parts: dict[str | None, list[int]] = {}
    if (place := find_column(table.header, ("split",))) is not None:
        names = {cell: split_of(cell) for cell in set(table.columns[place])}
        for row, cell in enumerate(table.columns[place]):
            parts.setdefault(names[cell], []).append(row)
    return parts if parts.keys() & TRAIN_NAMES and parts.keys() & TEST_NAMES else {}


def _open_rows(
    table: PictureTable,
    classes: Sequence[str],
    boxes: BoxColumns | None,
    places: Sequence[int],
    options: LabelOptions,
) -> Source:
    """`places` are the columns of the labels."""
    files, cells = table.files, _label_cells(table, places)
    as_boxes = partial(open_box_table, table, boxes, cells, classes) if boxes else None
    firsts = {file: row for row, file in reversed(list(enumerate(files)))}
    if options.no_labels:  # an image may have had a row for each of its labels
        return _with_classes(table.rows(sorted(firsts.values())), None)
    # With one box on each image, a classifier takes its class and a detector the box.
    if as_boxes and not (cells and all(cells) and len(firsts) == len(files)):
        return as_boxes()
    if not cells or not any(cells):
        source = _with_classes(table, None)
        if len(table.header) > 1 + bool(source.read_clients):
            message = f"{table.path} has no column of labels with values in it."
            source.notes.append(("labels-not-used", message))
        return source
    labels = _one_hot(table, places, cells) if len(places) > 1 else _named(table, cells, classes)
    for row, file in enumerate(files):
        if labels.codes[row] != labels.codes[firsts[file]]:
            raise InputError(
                f"{table.place(row)} gives '{file}' another class than line "
                f"{table.lines[firsts[file]]} does. Give each image one class. If the rows are "
                "boxes, name their columns xmin, ymin, xmax and ymax."
            )
    source = _with_classes(table, labels)
    source.as_boxes = as_boxes
    return source


def _with_classes(table: PictureTable, labels: Labels | None) -> Source:
    source = FileSource(str(table.path), table.root, table.files, labels)
    source.has_columns, source.columns = True, table.readers()
    if (client := find_column(table.header, CLIENT_COLUMNS)) is not None:
        source.read_clients = source.columns[table.header[client]]
    if repeats := len(table.files) - len(set(table.files)):
        message = (
            f"Rows of {table.path} that repeat an earlier image: {repeats:,}. Each row counts."
        )
        source.notes.append(("repeated-images", message))
    return source


def open_manifest(
    path: Path, split: Split, options: LabelOptions, classes: Sequence[str] = ()
) -> Source:
    table = read_picture_table(path, PictureFinder(path.parent), options)
    return open_table(table, split, options, classes)


def _given_columns(table: PictureTable, given: str | None) -> list[int]:
    """One column, or with commas a column for each class."""
    if given is None or len(table.header) == 1:  # a bare list, so another split may have it
        return []
    names = [given] if find_given(table.header, given) is not None else given.split(",")
    places = [given_column(table.header, n.strip(), "--label-column", table.path) for n in names]
    if table.image in places:
        raise InputError(f"The column '{given}' of {table.path} names the images. Give another.")
    return places


def _label_columns(table: PictureTable, others: Sequence[int]) -> list[int]:
    """The column of labels, or one for each class, or none if no column can hold any."""
    names = [table.header[place] for place in others]
    usual = find_column(names, LABEL_COLUMNS)
    # A class may be called 'y' or 'gt', but a column 'label' is no class.
    if usual is not None and column_key(names[usual]) in LABEL_COLUMNS[:8]:
        return [others[usual]]
    places = [
        place
        for place in others
        if any(table.columns[place]) and not (table.headed and is_bookkeeping(table.header[place]))
    ]
    if not table.headed and len(places) > 1:
        places = [place for place in places if not _is_measure(table, place)] or places
    flags = len(places) > 1 and all(
        _flag(cell) is not None for place in places for cell in set(table.columns[place])
    )
    named = find_label_column(names)
    if flags and (named is None or all(len(row) == 1 for row in _set_flags(table, places))):
        return places
    if named is not None:
        return [others[named]]
    if not places or (len(places) == 1 and not table.headed):
        return places
    shown = [
        table.header[place] if table.headed else f"{place + 1}: {table.columns[place][0]}"
        for place in places
    ]
    raise unknown_labels(table.path, shown)


def _is_measure(table: PictureTable, place: int) -> bool:
    """Whether a column holds fractions, or counts the rows from before the pictures."""
    cells = table.columns[place]
    if place == 0 and len(cells) > 2 and (start := as_index(cells[0])) in (0, 1):
        return cells == [str(number) for number in range(start, start + len(cells))]
    numbers = [as_number(cell) for cell in set(cells)]
    return None not in numbers and any(number and number % 1 for number in numbers)


def _flag(cell: str) -> int | None:
    index = as_index(cell)
    return _FLAGS.get(cell.casefold() if index is None else str(index))


def _set_flags(table: PictureTable, places: Sequence[int]) -> list[list[int]]:
    """For each row, those of `places` that hold a 1."""
    rows: list[list[int]] = [[] for _ in table.lines]
    for place in places:
        values = {cell: _flag(cell) for cell in set(table.columns[place])}
        for row, cell in enumerate(table.columns[place]):
            if values[cell] is None:
                raise InputError(f"{table.place(row)} has '{cell}' for a class. Give 0 or 1.")
            if values[cell]:
                rows[row].append(place)
    return rows


def _label_cells(table: PictureTable, places: Sequence[int]) -> list[str] | None:
    if not places:
        return None
    if len(places) == 1:
        cells = table.columns[places[0]]
        if column_key(table.header[places[0]]) != "predictionstring":
            return cells
        return [m[1] if (m := _CLASS_AND_CORNERS.fullmatch(cell)) else cell for cell in cells]
    rows = _set_flags(table, places)
    for row, found in enumerate(rows if any(rows) else ()):
        if len(found) != 1:
            raise UnknownLabelsError(
                f"{table.path} has a column of 0 and 1 for each class, but line {table.lines[row]} "
                f"marks {len(found)} of them. Mark one class for each image, name the one column "
                "to use with --label-column, or give --no-labels."
            )
    return [table.header[found[0]] if found else "" for found in rows]


def _one_hot(table: PictureTable, places: Sequence[int], cells: Sequence[str]) -> Labels:
    names = [table.header[place] for place in places]
    code_of = {name: code for code, name in enumerate(names)}
    if len(code_of) < len(names):
        raise InputError(f"Two classes' columns of {table.path} have one name. Rename one.")
    codes = np.array([code_of[cell] for cell in cells], np.int64)
    if not table.headed:
        return Labels(codes, width=len(names))
    # Columns in sorted order say no more than their names do. Any other order was chosen.
    return Labels(codes, tuple(map(tidied, names)), numbered=names != sorted(names))


def _named(table: PictureTable, cells: Sequence[str], classes: Sequence[str]) -> Labels:
    if not all(cells):
        place = table.place(cells.index(""))
        raise InputError(f"{place} has no label. Fill it in or delete the line.")
    if not set(cells) <= set(classes):
        return labels_from_cells(cells)
    labels = labels_from_cells([*cells, *classes])
    return replace(labels, codes=labels.codes[: len(cells)])
