"""Writing and reading a run's CSV files, so that users' text stays text and comes back unchanged.

A cell that a spreadsheet could run, or that holds control characters, is written after an
apostrophe. Within such a cell, and only there, a backslash starts an escape. The reader
raises `ValueError` on anything that the writer would not have written.
"""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pydantic import TypeAdapter

from sparring.report.text import UNPRINTABLE

# Where lists are separated by semicolons, a spreadsheet starts a new cell after each.
_HAZARD = rf"{UNPRINTABLE.pattern}|;(?=[\s\"]*[=+\-@])"
_NEEDS_GUARD = re.compile(rf"^'|^\s*[=+\-@]|{_HAZARD}")
_TO_ESCAPE = re.compile(rf"\\|{_HAZARD}")
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")


def guard(text: str) -> str:
    if not _NEEDS_GUARD.search(text):
        return text
    return "'" + _TO_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def unguard(cell: str) -> str:
    if cell.startswith("'"):
        cell = _ESCAPED.sub(lambda match: chr(int(match[1], 16)), cell[1:])
    return sys.intern(cell)  # names and digests recur, once for each eps or more


def format_rows(kind: Any, rows: Sequence[Any], spread: Sequence[str] = ()) -> str:
    """A column for each field of the dataclass `kind`; for its last, a tuple, those in `spread`."""
    names, optional = _columns(kind)
    for group in optional:
        names += group * any(getattr(row, group[0]) is not None for row in rows)
    lines = ([getattr(row, name) for name in names] for row in rows)
    if spread:
        return format_table([*names[:-1], *spread], ([*line[:-1], *line[-1]] for line in lines))
    return format_table(names, lines)


def read_rows(kind: Any, path: Path, spread: Sequence[str] = ()) -> list[Any]:
    (names, optional), shape = _columns(kind), TypeAdapter(kind)
    nullable = {name for name, hint in get_type_hints(kind).items() if type(None) in get_args(hint)}
    lines = _read_lines(path)
    header = next(lines, [])
    for group in optional:
        names += group * (group[0] in header)
    if header != ([*names[:-1], *spread] if spread else names):
        raise ValueError("its columns are not those that Sparring writes")
    rows = []
    for number, cells in enumerate(lines, 2):
        if len(cells) != len(header):
            raise ValueError(f"line {number} has {len(cells)} cells")
        values = [*cells[: -len(spread)], cells[-len(spread) :]] if spread else cells
        pairs = zip(names, values, strict=True)
        rows.append(shape.validate_python({k: v or None if k in nullable else v for k, v in pairs}))
    return rows


def format_table(columns: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(guard, columns))
    for line in lines:
        writer.writerow([guard(cell) if isinstance(cell, str) else cell for cell in line])
    return text.getvalue()


def _columns(kind: Any) -> tuple[list[str], Sequence[tuple[str, ...]]]:
    """Those that every file has, and the groups that may follow."""
    optional = getattr(kind, "OPTIONAL", ())
    return [f.name for f in fields(kind) if not any(f.name in own for own in optional)], optional


def _read_lines(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(map(_whole_line, file), strict=True)
        try:
            yield from (list(map(unguard, cells)) for cells in reader)
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num}: {error}") from error


def _whole_line(line: str) -> str:
    if not line.endswith("\n"):
        raise ValueError("its last line is cut off")
    return line
