"""CSV and TSV files that list pictures and their labels."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from sparring.core.errors import InputError
from sparring.core.text import read_text
from sparring.data.folders import FileSource
from sparring.data.labels import as_index, labels_from_cells, tidied
from sparring.data.limits import MAX_ROWS
from sparring.data.paths import as_on_disk, find_root
from sparring.data.pictures import is_picture
from sparring.data.source import Source
from sparring.data.tables import DELIMITERS, HEADER_ROWS, find_column, read_rows

_IMAGE_COLUMNS = ("image", "imagepath", "filepath", "path", "filename", "file", "imagename", "img")
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "classid", "target", "category")
_CLIENT_COLUMNS = ("client", "clientid")
_NO_VALUE = re.compile(
    r"nan|null|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE
)  # as pandas or Excel writes it


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]  # empty where the file has none
    first_line: int  # of the rows that list images
    image: int
    label: int | None
    width: int


def open_manifest(path: Path) -> Source:
    text = read_text(path)
    layout = _find_layout(text, path)
    client = find_column(layout.header, _CLIENT_COLUMNS)
    clients: list[str] = []
    files, cells, unlabelled_lines = [], [], []
    for line, row in itertools.islice(read_rows(text, layout.delimiter, path), 2 * MAX_ROWS):
        if line < layout.first_line or row == layout.header:  # joined files repeat their header
            continue
        if len(row) > layout.width:
            raise InputError(
                f"Line {line} of {path} has {len(row)} cells, but the table has {layout.width} "
                f"columns. Put quotation marks around a value that holds {layout.delimiter!r}."
            )
        row += [""] * (layout.width - len(row))
        if row[layout.image].casefold().rstrip(":") in ("", "total", "totals", "grand total"):
            raise InputError(f"Line {line} of {path} names no image. Fill it in or delete it.")
        files.append(row[layout.image].replace("\\", "/"))
        cells.append("" if layout.label is None else row[layout.label])
        clients += [] if client is None else [_client_name(row[client])]
        if not cells[-1]:
            unlabelled_lines.append(line)
    if unlabelled_lines and any(cells):
        raise InputError(
            f"Line {unlabelled_lines[0]} of {path} has no label. Fill it in or delete the line."
        )
    roots = (path.parent, path.with_suffix(""), path.parent / "images", Path())
    root = find_root(roots, files) or path.parent
    files = as_on_disk(root, files)
    source = FileSource(str(path), root, files, labels_from_cells(cells) if any(cells) else None)
    source.read_clients = None if client is None else clients.copy
    if not source.labelled and layout.width > 1 + (client is not None):
        message = f"{path} has no column 'label' with values in it, only {layout.header}."
        source.notes.append(("labels-not-used", message))
    if repeats := len(files) - len(set(files)):
        message = f"Rows of {path} that repeat an earlier image: {repeats:,}. Each row counts."
        source.notes.append(("repeated-images", message))
    return source


def _client_name(cell: str) -> str:
    """Empty where there is none. 7.0 is 7, but 007 is a name, and 7.000 may be thousands."""
    index = None if re.fullmatch(r"[0-9]+([.,]000)?", cell) else as_index(cell)
    return "" if _NO_VALUE.fullmatch(cell) else tidied(cell) if index is None else str(index)


def _find_layout(text: str, path: Path) -> _Layout:
    """The header is the row above the pictures that best names the columns, by any delimiter."""
    start = text[:100_000]
    headed, bare = [], []
    for delimiter in DELIMITERS + " ":
        rows = itertools.islice(read_rows(start, delimiter, path), HEADER_ROWS)
        for place, (line, row) in enumerate(rows):
            if any(map(is_picture, row)):
                if place == 0 and is_picture(row[0]) and len(row) <= 2:
                    label = 1 if len(row) == 2 else None
                    bare.append(_Layout(delimiter, [], line, 0, label, len(row)))
                break
            image, label = find_column(row, _IMAGE_COLUMNS), find_column(row, _LABEL_COLUMNS)
            if image is not None and delimiter != " ":
                headed.append(_Layout(delimiter, row, line + 1, image, label, len(row)))
    if not headed and not bare:
        raise InputError(
            f"{path} has no column named 'image'. Start it with the line 'image,label', and then "
            "give a picture's path and its class on each line."
        )
    return max(headed or bare, key=lambda it: (it.label is not None, it.width, it.first_line))
