"""A table that names pictures: its delimiter, its header if it has one, and its column of them."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from sparring.core.errors import InputError
from sparring.core.text import read_text
from sparring.data.image_files import is_picture
from sparring.data.labels.columns import (
    CLIENT_COLUMNS,
    LABEL_COLUMNS,
    column_key,
    find_column,
    find_given,
    given_column,
    listed,
)
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import as_index, is_gap, tidied
from sparring.data.limits import MAX_ROWS, check_rows
from sparring.data.tables.image_paths import PictureFinder
from sparring.data.text_files import DELIMITERS, HEADER_ROWS, read_rows

IMAGE_COLUMNS = (
    *("image", "imagepath", "filepath", "path", "filename", "file", "imagename", "img"),
    *("imageid", "imgid", "imgpath", "imgname", "imagefile", "fname"),
)
_NOT_IMAGES = {*LABEL_COLUMNS, *CLIENT_COLUMNS, "width", "height", "", "unnamed0"}
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[,.][0-9]{3}")
_TOTALS = ("", "total", "totals", "grand total")

_Row = list[str]


class NoPicturesError(InputError):
    """No column of a table names pictures."""


@dataclass(frozen=True)
class PictureTable:
    path: Path
    headed: bool
    header: list[str]  # with no header, the positions from 1
    columns: list[list[str]]
    lines: list[int]  # of each row
    image: int  # the column that names the pictures
    root: Path
    files: list[str]  # each row's picture, from the root

    def rows(self, kept: Sequence[int]) -> "PictureTable":
        if len(kept) == len(self.files):
            return self
        columns = [[column[row] for row in kept] for column in self.columns]
        lines, files = [self.lines[row] for row in kept], [self.files[row] for row in kept]
        return replace(self, columns=columns, lines=lines, files=files)

    def place(self, row: int) -> str:
        return f"Line {self.lines[row]} of {self.path}"

    def refuse_thousands(self, places: Sequence[int]) -> None:
        """In these columns of numbers, stop at a mark that could part thousands or decimals."""
        cells = {cell for place in places for cell in self.columns[place]}
        commas, points = ({cell for cell in cells if mark in cell} for mark in ",.")
        # A point is a decimal one, unless commas are too, or only numbers above 999 have one.
        has_hundreds = any(len(cell) == 3 for cell in cells - points)
        is_doubtful = commas or (has_hundreds and all(len(cell) == 5 for cell in points))
        for marked in (commas, points) if is_doubtful else ():
            if marked and all(map(_THOUSANDS.fullmatch, marked)):
                cell = min(marked)
                row = min(self.columns[at].index(cell) for at in places if cell in self.columns[at])
                raise InputError(
                    f"{self.place(row)} has '{cell}', where the mark may part thousands or "
                    "decimals. Write numbers as 1234 or 1.2340."
                )

    def readers(self, files: Sequence[str] | None = None) -> dict[str, Callable[[], list[str]]]:
        """`Source.columns`: a value for each row, or for each of `files` if those have several."""

        def read(place: int) -> list[str]:
            values = list(map(_value_name, self.columns[place]))
            if files is None:
                return values
            by_file: dict[str, str] = {}
            for row, (file, value) in enumerate(zip(self.files, values, strict=True)):
                if by_file.setdefault(file, value) != value:
                    raise InputError(
                        f"{self.place(row)} gives '{file}' another '{self.header[place]}' than an "
                        "earlier line does. Name a column that has one value for each image."
                    )
            return [by_file.get(file, "") for file in files]

        firsts: dict[str, int] = {}
        return {n: partial(read, firsts.setdefault(n, at)) for at, n in enumerate(self.header)}


def _value_name(cell: str) -> str:
    """Empty where there is none. 7.0 is 7, but 007 is a name, and 7.000 may be thousands."""
    index = None if re.fullmatch(r"[0-9]+([.,]000)?", cell) else as_index(cell)
    return "" if is_gap(cell) else tidied(cell) if index is None else str(index)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: _Row  # empty where the file has none
    first_line: int  # of the rows that list images
    width: int
    images: list[int]  # the columns that may name the pictures
    rank: tuple[int, ...]


def read_picture_table(path: Path, finder: PictureFinder, options: LabelOptions) -> PictureTable:
    text = read_text(path)
    layout = _find_layout(text, path, cache(partial(finder.finds, path)), options)
    header = layout.header or [str(place + 1) for place in range(layout.width)]
    if options.image_column is not None:
        image = given_column(header, options.image_column, "--image-column", path)
    elif len(layout.images) > 1:
        raise InputError(
            f"Several columns of {path} name images: {listed([header[i] for i in layout.images])}. "
            "Name one with --image-column."
        )
    else:
        image = layout.images[0]
    rows, lines = [], []
    for line, row in itertools.islice(read_rows(text, layout.delimiter, path), 2 * MAX_ROWS):
        if line < layout.first_line or row == layout.header:  # joined files repeat their header
            continue
        if len(row) > layout.width:
            raise InputError(
                f"Line {line} of {path} has {len(row)} cells, but the table has {layout.width} "
                f"columns. Put quotation marks around a value that holds {layout.delimiter!r}."
            )
        if image >= len(row) or row[image].casefold().rstrip(":") in _TOTALS:
            raise InputError(f"Line {line} of {path} names no image. Fill it in or delete it.")
        row[image] = row[image].replace("\\", "/")
        rows.append(row)
        lines.append(line)
    check_rows(len(rows), str(path))
    if len(rows) * layout.width > 4 * len(text) + 10_000:  # filling the gaps would not be linear
        raise InputError(f"Most rows of {path} lack most of its columns. Delete the unused ones.")
    columns = [_column(rows, place) for place in range(layout.width)]
    root, files = finder.locate(path, columns[image])
    return PictureTable(path, bool(layout.header), header, columns, lines, image, root, files)


def _column(rows: Sequence[_Row], place: int) -> list[str]:
    return [row[place] if place < len(row) else "" for row in rows]


def _is_picture_path(cell: str) -> bool:
    return is_picture(cell) and "://" not in cell


def _find_layout(
    text: str, path: Path, finds: Callable[[str], bool], options: LabelOptions
) -> _Layout:
    """The best reading of the first rows, by any delimiter."""
    start = text[:100_000]
    samples = {
        delimiter: list(itertools.islice(read_rows(start, delimiter, path), 2 * HEADER_ROWS))
        for delimiter in DELIMITERS + " "
    }
    cells = (cell for rows in samples.values() for _, row in rows for cell in row)
    suffixed = any(map(_is_picture_path, cells))

    def on_disk(cell: str) -> bool:
        return finds(cell.replace("\\", "/"))

    layouts = [
        layout
        for delimiter, rows in samples.items()
        if (layout := _layout(delimiter, rows, on_disk, options, suffixed=suffixed))
    ]
    if not layouts:
        first = max(
            (rows[0][1] for rows in list(samples.values())[:-1] if rows), key=len, default=[]
        )
        raise NoPicturesError(
            f"{path} has no column named 'image', and none whose cells name picture files in or "
            f"below its folder. It starts with {listed(first) or 'nothing'}. If the images lie "
            "elsewhere, give their folder as the data and this file as --labels."
        )
    return max(layouts, key=lambda layout: layout.rank)


def _layout(
    delimiter: str,
    lines: Sequence[tuple[int, _Row]],
    on_disk: Callable[[str], bool],
    options: LabelOptions,
    *,
    suffixed: bool,
) -> _Layout | None:
    """`suffixed` says that the pictures' names have suffixes, and so need not be looked for."""
    rows = [row for _, row in lines]
    given = [column_key(name) for name in (options.image_column, options.label_column) if name]
    names = [*IMAGE_COLUMNS, "id", *(name for name in given if not name.isdigit())]

    def lists_a_picture(row: _Row) -> bool:
        if suffixed:
            return any(map(_is_picture_path, row))
        return find_column(row, names) is None and any(map(on_disk, row))

    above = list(itertools.takewhile(lambda row: not lists_a_picture(row), rows[:HEADER_ROWS]))
    header, first = _header(above, rows[len(above) :], names, suffixed=suffixed)
    body = rows[first : first + HEADER_ROWS]
    width = len(header) or max(map(len, rows[first:]), default=0)
    columns = [_column(body, place) for place in range(width)]
    images = _image_columns(header or [""] * width, columns, on_disk, headed=bool(header))
    if options.image_column is not None and header and not images:
        place = find_given(header, options.image_column)
        images = [] if place is None else [place]
    # Spaces also lie within names, so they divide only what follows the picture.
    if not images or (delimiter == " " and (images[0] or max(map(len, body), default=0) < 2)):
        return None
    known = sum(find_column(header, each) is not None for each in (names, LABEL_COLUMNS))
    cells = columns[images[0]]
    named = 2 * sum(_is_picture_path(cell) or on_disk(cell) for cell in cells) >= max(len(cells), 1)
    if not named and not known:  # prose that mentions a picture
        return None
    # Looking for the files settles only a table with no known header, and may take long.
    rank = named, delimiter != " ", known, not known and any(map(on_disk, cells)), width
    first_line = lines[first - 1][0] + 1 if first else 0
    return _Layout(delimiter, header, first_line, width, images, rank)


def _header(
    above: Sequence[_Row], below: Sequence[_Row], names: Sequence[str], *, suffixed: bool
) -> tuple[_Row, int]:
    """The header, if it is among the rows above the first picture, and where the body starts."""
    width = len(below[0]) if below else 1
    ranks = [
        (
            find_column(row, names) is not None,
            find_column(row, LABEL_COLUMNS) is not None,
            len(row) >= width,
            place,
        )
        for place, row in enumerate(above)
    ]
    if ranks and any((best := max(ranks))[: 3 if suffixed else 2]):
        return above[best[3]], best[3] + 1
    for place, row in enumerate(above):
        if len(row) >= width:  # a header, unless it is the row of an id whose file is missing
            values = {cell for later in below for cell in later}
            is_body = any(cell in values or cell.isdigit() for cell in row if cell)
            return ([], place) if is_body else (row, place + 1)
    return [], len(above)


def _image_columns(
    header: _Row, columns: Sequence[list[str]], on_disk: Callable[[str], bool], *, headed: bool
) -> list[int]:
    """The column that names the pictures, or all that have an equal claim."""
    usual = [place for name in IMAGE_COLUMNS if (place := find_column(header, [name])) is not None]
    suffixed = [place for place, cells in enumerate(columns) if any(map(_is_picture_path, cells))]
    for place in [each for each in usual if each in suffixed] or usual:
        if place in suffixed or any(map(on_disk, columns[place])):
            return [place]
    places = [
        place for place in suffixed if len(suffixed) == 1 or any(map(on_disk, columns[place]))
    ]
    places = places or suffixed
    if not places:
        places = [
            place
            for place, cells in enumerate(columns)
            if not (headed and column_key(header[place]) in _NOT_IMAGES)
            and 2 * sum(map(on_disk, cells)) >= max(len(cells), 1)
        ]
        # Where files are numbered, the classes' numbers name some too, but again and again.
        distinct = [place for place in places if len(set(columns[place])) == len(columns[place])]
        places = distinct or [each for each in places if column_key(header[each]) == "id"] or places
    if not places and headed and header[:1] == [""] and any(map(on_disk, columns[0])):
        return [0]  # as pandas writes an index
    return list({tuple(columns[place]): place for place in places}.values()) or usual[:1]
