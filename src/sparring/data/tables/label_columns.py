"""Which columns of a table hold its labels, and what they say: a class, flags or values."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError
from sparring.data.labels import columns
from sparring.data.labels.parsing import (
    Labels,
    NoClassesError,
    as_index,
    as_number,
    is_gap,
    labels_from_cells,
    labels_from_lists,
    tidied,
)
from sparring.data.tables.header import PictureTable

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "na": math.nan, "none": math.nan}
_LIST_COLUMNS = ("tags", "findinglabels")
_FEW_CLASSES = 10  # fractions with no more distinct values than this may name classes
# Kaggle's form for ImageNet: a class and four corners, for each object of that class.
_CLASS_AND_CORNERS = re.compile(r"(\S+)(?: [0-9.]+){4}(?: \1(?: [0-9.]+){4})*")


def given_columns(table: PictureTable, given: str | None) -> list[int]:
    """One column, or with commas a column for each class."""
    header = table.header
    if given is None or len(header) == 1:  # a bare list, so another split may have it
        return []
    names = [given] if columns.find_given(header, given) is not None else given.split(",")
    places = [columns.given_column(header, n.strip(), "--label-column", table.path) for n in names]
    if table.image in places:
        raise InputError(f"The column '{given}' of {table.path} names the images. Give another.")
    return places


def class_columns(table: PictureTable, but: Collection[int | None]) -> list[int]:
    """The column of classes, or one for each class, or none if no column can hold any."""
    others = [place for place in range(len(table.header)) if place not in (table.image, *but)]
    names = [table.header[place] for place in others]
    # A class may be called 'y' or 'gt', but a column 'label' is no class.
    if (usual := columns.find_column(names, columns.SURE_LABEL_COLUMNS)) is not None:
        return [others[usual]]
    places, named = _candidates(table, others), columns.find_label_column(names)
    if not table.headed and len(places) > 1:
        places = [place for place in places if not _is_measure(table, place)] or places
    cells = {cell for place in places for cell in table.columns[place]}
    are_flags = len(places) > 1 and all(map(_is_flag, cells))
    if are_flags and (named is None or (_marks(table, places).sum(1) == 1).all()):
        return places
    if named is not None:
        return [others[named]]
    if not places or (len(places) == 1 and not table.headed):
        return places
    shown = [
        table.header[place] if table.headed else f"{place + 1}: {table.columns[place][0]}"
        for place in places
    ]
    error = columns.unknown_labels(table.path, shown)
    is_plain = len(places) == 1 and _are_no_classes(table.columns[places[0]])
    if is_plain or columns.find_column(names, _LIST_COLUMNS) is not None:
        raise NoClassesError(str(error))
    raise error


def array_columns(table: PictureTable, kind: str | None) -> list[int]:
    """The columns of flags or of values, or the one with a list of labels in each cell."""
    others = [place for place in range(len(table.header)) if place != table.image]
    places = _candidates(table, others)
    if kind == "values" and not places:  # and so not the picture's own
        sides = (p for p in others if columns.column_key(table.header[p]) in ("width", "height"))
        places = [place for place in sides if any(table.columns[place])]
    names = [table.header[place] for place in places]
    flags = [place for place in places if _are_mostly(_is_flag, table.columns[place])]
    named = columns.find_column(names, _LIST_COLUMNS)
    named = columns.find_label_column(names) if named is None else named
    if named is not None and not (len(flags) > 1 and places[named] in flags):
        return [places[named]]
    if kind != "values" and len(flags) > 1:
        return flags
    are_numbers = all(_are_mostly(_is_number, table.columns[place]) for place in places)
    if len(places) > 1 and (kind == "flags" or not are_numbers):
        raise columns.unknown_labels(table.path, names)
    return places


def class_cells(table: PictureTable, places: Sequence[int], kind: str | None) -> list[str]:
    """Each row's class, or "". Of several columns, it is the name of the one that is marked."""
    if len(places) > 1:
        marks, names = _marks(table, places), _names(table, places)
        if (counts := np.count_nonzero(marks, axis=1)).max() > 1 or marks.min() < 0:
            row = int((counts + (marks.min(1) < 0)).argmax())
            raise NoClassesError(
                f"{table.path} has a column for each class, but line {table.lines[row]} marks "
                f"{counts[row]} of them, or one as unknown. Mark one class for each image, or give "
                "--task multilabel, --label-column or --no-labels."
            )
        return [
            names[at] if count else "" for at, count in zip(marks.argmax(1), counts, strict=True)
        ]
    cells = ["" if is_gap(cell) else cell for cell in table.columns[places[0]]]
    if columns.column_key(table.header[places[0]]) == "predictionstring":
        return [m[1] if (m := _CLASS_AND_CORNERS.fullmatch(cell)) else cell for cell in cells]
    if kind == "any" and _are_no_classes(cells):
        raise NoClassesError(f"The labels of {table.path} are no classes. Name the --task.")
    return cells


def class_labels(
    table: PictureTable, places: Sequence[int], cells: Sequence[str], known: Collection[str]
) -> Labels:
    """Of `class_cells` with no gap. They may be some of the `known` classes."""
    if len(places) == 1:
        return labels_from_cells(cells, known)
    names = _names(table, places)
    code_of = {name: code for code, name in enumerate(names)}
    codes = np.array([code_of[cell] for cell in cells], np.int64)
    if not table.headed:
        return Labels(codes, width=len(names))
    # Columns in sorted order say no more than their names do. Any other order was chosen.
    return Labels(codes, names, numbered=list(names) != sorted(names))


def label_rows(table: PictureTable, places: Sequence[int], kind: str | None) -> Labels:
    """A row of numbers for each row of the table."""
    cells = table.columns[places[0]]
    fits = _is_flag if kind == "flags" else _is_number
    if len(places) == 1 and kind != "values" and not all(map(fits, set(cells))):
        # An image may also have a line for each of its labels.
        by_file: dict[str, set[str]] = {file: set() for file in table.files}
        for file, own in zip(table.files, _lists(cells), strict=True):
            by_file[file].update(own)
        return labels_from_lists([by_file[file] for file in table.files], str(table.path))
    rows, names = _numbers(table, places), _names(table, places)
    labels = Labels(np.arange(len(places)), width=len(places), rows=rows, absent=math.nan)
    is_named = table.headed and (len(places) > 1 or columns.find_label_column(names) is None)
    return replace(labels, names=names) if is_named else labels


def _candidates(table: PictureTable, places: Sequence[int]) -> list[int]:
    """Less the columns that are empty, or only keep the books."""
    filled = [place for place in places if any(table.columns[place])]
    return [p for p in filled if not (table.headed and columns.is_bookkeeping(table.header[p]))]


def _names(table: PictureTable, places: Sequence[int]) -> tuple[str, ...]:
    names = tuple(tidied(table.header[place]) for place in places)
    if len(set(names)) < len(names):
        raise InputError(f"Two columns of labels in {table.path} have one name. Rename one.")
    return names


def _is_measure(table: PictureTable, place: int) -> bool:
    """Whether a column holds fractions, or counts the rows from before the pictures."""
    cells = table.columns[place]
    if place == 0 and len(cells) > 2 and (start := as_index(cells[0])) in (0, 1):
        return cells == [str(number) for number in range(start, start + len(cells))]
    numbers = [as_number(cell) for cell in set(cells)]
    return None not in numbers and any(number and number % 1 for number in numbers)


def _are_no_classes(cells: Sequence[str]) -> bool:
    """Whether one column plainly holds measurements, or lists of labels."""
    distinct = set(cells) - {""}
    if None not in (numbers := set(map(_number, distinct))):
        is_varied = len(numbers) > min(_FEW_CLASSES, len(cells) / 2)
        return is_varied and any(number and number % 1 > 0 for number in numbers)
    names = [name for each in _lists(list(distinct)) for name in each]
    return any(re.search(r"[|;]|^\[", cell) for cell in distinct) and len(set(names)) < len(names)


def _are_mostly(test: Callable[[str], bool], cells: Sequence[str]) -> bool:
    """A column with a few faulty cells counts too, so that they are named."""
    counts = Counter(filter(None, cells))
    return 3 * sum(count for cell, count in counts.items() if test(cell)) > 2 * counts.total()


def _number(cell: str) -> float | None:
    """NaN where it is unknown."""
    return math.nan if is_gap(cell) else _WORDS.get(cell.casefold(), as_number(cell))


def _is_number(cell: str) -> bool:
    return _number(cell) is not None


def _is_flag(cell: str) -> bool:
    return (number := _number(cell)) != number or number in (-1, 0, 1)


def _numbers(
    table: PictureTable, places: Sequence[int], *, flags: bool = False
) -> NDArray[np.float32]:
    """Rows x places."""
    table.refuse_thousands(places)
    numbers = np.empty((len(table.files), len(places)), np.float32)
    for column, place in enumerate(places):
        cells = table.columns[place]
        known = {cell: _number(cell) for cell in dict.fromkeys(cells)}
        if odd := [cell for cell in known if not (_is_flag if flags else _is_number)(cell)]:
            raise InputError(
                f"{table.place(cells.index(odd[0]))} has '{odd[0][:40]}' for "
                f"'{table.header[place]}'. Give {'0 or 1' if flags else 'a plain number'}, or "
                "leave the cell empty where it is unknown."
            )
        numbers[:, column] = [known[cell] for cell in cells]
    return numbers


def _marks(table: PictureTable, places: Sequence[int]) -> NDArray[np.float32]:
    return np.nan_to_num(_numbers(table, places, flags=True), copy=False)


def _lists(cells: Sequence[str]) -> list[list[str]]:
    """As in a|b, a;b, "a, b" and ['a', 'b']; or a b, where words recur more than whole cells."""
    cells = ["" if is_gap(cell) else cell.strip("[]{}") for cell in cells]
    mark = next((each for each in "|;," if any(each in cell for cell in cells)), None)
    words = {word for cell in cells for word in cell.split()}
    is_spaced = len(words) <= len(set(cells)) or all(map(str.isdigit, words))
    parts = (cell.split(mark) if mark or is_spaced else [cell] for cell in cells)
    return [[name for each in own if (name := each.strip(" '\""))] for own in parts]
