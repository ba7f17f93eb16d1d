"""Rows and columns in text that a spreadsheet or a person wrote."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from sparring.core.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = ",;\t|"
COMMENTS = ("# ", "```")
HEADER_ROWS = 50  # how far down a header is looked for
NO_VALUE = re.compile(r"nan|null|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)  # of pandas and Excel


def read_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is neither blank nor a comment, with its line, less empty cells at its end."""
    lines = io.StringIO(text.rstrip("\x1a"), newline=None)  # DOS ends a file with Ctrl-Z
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip().strip("\ufeff\u200b") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith(COMMENTS):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"{path} does not read as a table at line {reader.line_num} ({error}). "
            "Look for a quotation mark that is never closed."
        ) from error


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The place of the first of `names` in `header`, whatever its case, spaces and underscores."""
    keys = list(map(column_key, header))
    return next((keys.index(name) for name in names if name in keys), None)
