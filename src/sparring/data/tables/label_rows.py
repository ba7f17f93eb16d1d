"""A table's labels as a row of numbers for each image: from columns, or from a list in one."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparring.core.errors import InputError
from sparring.data.boxes.annotations import as_number
from sparring.data.labels.columns import find_label_column, is_bookkeeping, unknown_labels
from sparring.data.labels.parsing import Labels, labels_from_lists, tidied
from sparring.data.tables.header import PictureTable
from sparring.data.tables.rows import NO_VALUE, column_key, find_column

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "": math.nan, "none": math.nan}
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_FEW_CLASSES = 10  # fractions with no more distinct values than this may name classes


def row_columns(table: PictureTable, others: Sequence[int], kind: str | None) -> list[int]:
    """Of the `others`, those that hold the labels."""
    filled = [place for place in others if any(table.columns[place])]
    places = [each for each in filled if not (table.headed and is_bookkeeping(table.header[each]))]
    if kind == "values" and not places:  # and so not the picture's own
        places = [each for each in filled if column_key(table.header[each]) in ("width", "height")]
    names = [table.header[place] for place in places]
    numbers = {place: set(map(_number, set(table.columns[place]))) for place in places}
    numeric = [place for place in places if None not in numbers[place]]
    # One with a few faulty cells counts too, so that they are named.
    flags = [place for place in places if _is_mostly_flags(table.columns[place])]
    named = find_column(names, ("tags", "findinglabels"))
    named = find_label_column(names) if named is None else named
    if named is not None and not (len(flags) > 1 and places[named] in flags):
        return [places[named]]
    if kind != "values" and len(flags) > 1:
        return flags
    if len(places) > 1 and (kind == "flags" or numeric != places):
        raise unknown_labels(table.path, names)
    return places


def are_no_classes(cells: Sequence[str]) -> bool:
    """Whether one column plainly holds measurements, or lists of labels."""
    distinct = set(cells) - {""}
    if None not in (numbers := set(map(_number, distinct))):
        is_varied = len(numbers) > min(_FEW_CLASSES, len(cells) / 2)
        return is_varied and any(number and number % 1 > 0 for number in numbers)
    names = {name for each in _lists(list(distinct)) for name in each}
    is_listed = any(re.search(r"[|;]|^\[", cell) for cell in distinct)
    return is_listed and len(names) < sum(map(len, _lists(list(distinct))))


def label_rows(table: PictureTable, places: Sequence[int], kind: str | None) -> Labels:
    cells = table.columns[places[0]]
    numbers = set(map(_number, set(cells)))
    is_flag = all(each != each or each in (-1, 0, 1) for each in numbers)
    is_list = not is_flag if kind == "flags" else kind != "values" and None in numbers
    if len(places) == 1 and is_list:
        # An image may also have a line for each of its labels.
        by_file: dict[str, set[str]] = {file: set() for file in table.files}
        for file, own in zip(table.files, _lists(cells), strict=True):
            by_file[file].update(own)
        return labels_from_lists([by_file[file] for file in table.files], str(table.path))
    rows = np.array([_numbers(table, place) for place in places], np.float32).T
    names = tuple(tidied(table.header[place]) for place in places)
    if len(set(names)) < len(names):
        raise InputError(f"Two columns of labels in {table.path} have one name. Rename one.")
    labels = Labels(np.arange(len(places)), width=len(places), rows=rows, absent=math.nan)
    is_named = table.headed and (len(places) > 1 or find_label_column(names) is None)
    return replace(labels, names=names) if is_named else labels


def _is_mostly_flags(cells: Sequence[str]) -> bool:
    counts = Counter(cell for cell in cells if cell)
    flags = (n for cell, n in counts.items() if (x := _number(cell)) != x or x in (-1, 0, 1))
    return 3 * sum(flags) > 2 * counts.total()


def _number(cell: str) -> float | None:
    """NaN where it is unknown."""
    if NO_VALUE.fullmatch(cell) or cell.casefold() == "na":
        return math.nan
    return _WORDS.get(cell.casefold(), as_number(cell.replace("\N{MINUS SIGN}", "-")))


def _numbers(table: PictureTable, place: int) -> list[float]:
    cells, name = table.columns[place], table.header[place]
    commas = [row for row, cell in enumerate(cells) if "," in cell]
    if commas and all(_THOUSANDS.fullmatch(cells[row]) for row in commas):
        raise InputError(
            f"{table.place(commas[0])} has '{cells[commas[0]]}' for '{name}', where the comma may "
            "mark thousands or decimals. Write numbers as 1234.5."
        )
    known = {cell: number for cell in set(cells) if (number := _number(cell)) is not None}
    for row, cell in enumerate(cells):
        if cell not in known:
            raise InputError(
                f"{table.place(row)} has '{cell[:40]}' for '{name}'. Give a plain number, or "
                "leave the cell empty where it is unknown."
            )
    return [known[cell] for cell in cells]


def _lists(cells: Sequence[str]) -> list[list[str]]:
    """As in a|b, a;b, "a, b" and ['a', 'b']; or a b, where words recur more than whole cells."""
    cells = ["" if NO_VALUE.fullmatch(cell) else cell.strip("[]{}") for cell in cells]
    mark = next((each for each in "|;," if any(each in cell for cell in cells)), None)
    words = {word for cell in cells for word in cell.split()}
    is_spaced = len(words) <= len(set(cells)) or all(map(str.isdigit, words))
    parts = (cell.split(mark) if mark or is_spaced else [cell] for cell in cells)
    return [[name for each in own if (name := each.strip(" '\""))] for own in parts]
