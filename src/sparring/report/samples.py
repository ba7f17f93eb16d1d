"""Writing and reading `samples.csv`, so that users' text stays text and comes back unchanged.

A cell that a spreadsheet could run, or that holds control characters, is written after an
apostrophe. Within such a cell, and only there, a backslash starts an escape. The readers
raise `ValueError` on anything that the writers would not have written.
"""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter

from sparring.commands.compare.record import PairedRow
from sparring.commands.predict.record import Answer
from sparring.patches.record import PatchRow
from sparring.report.schema import Row, Status
from sparring.report.text import UNPRINTABLE

_OF_SMOOTHING = ["smoothed", "radius"]  # only an audit with `--smooth` has them
_OF_DETECTORS = ["objects", "found", "lost"]
COLUMNS = [each.name for each in fields(Row) if each.name not in _OF_SMOOTHING + _OF_DETECTORS]
ANSWER_COLUMNS = [field.name for field in fields(Answer)]
PATCH_COLUMNS = [field.name for field in fields(PatchRow)]

_STATUSES: dict[str, Status] = {status: status for status in get_args(Status)}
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


def format_rows(rows: Sequence[Row]) -> str:
    columns = COLUMNS + _OF_SMOOTHING * any(row.smoothed is not None for row in rows)
    columns += _OF_DETECTORS * any(row.objects is not None for row in rows)
    return format_table(columns, ([getattr(row, name) for name in columns] for row in rows))


def format_paired_rows(rows: Iterable[PairedRow], runs: Sequence[str]) -> str:
    lines = (
        [row.index, row.eps, row.label, row.image, row.label_name, row.digest, *row.statuses]
        for row in rows
    )
    return format_table(_paired_columns(runs), lines)


def format_answers(rows: Iterable[Answer]) -> str:
    lines = ([getattr(row, name) for name in ANSWER_COLUMNS] for row in rows)
    return format_table(ANSWER_COLUMNS, lines)


def format_patch_rows(rows: Iterable[PatchRow]) -> str:
    return format_table(
        PATCH_COLUMNS, ([getattr(row, name) for name in PATCH_COLUMNS] for row in rows)
    )


def read_rows(path: Path) -> list[Row]:
    return [_row(line) for line in read_table(path, COLUMNS, _OF_SMOOTHING, _OF_DETECTORS)]


def read_paired_rows(path: Path, runs: Sequence[str]) -> list[PairedRow]:
    lines = (line.values() for line in read_table(path, _paired_columns(runs)))
    return [
        PairedRow(
            index=int(index),
            eps=float(eps),
            label=int(label),
            image=image,
            label_name=label_name,
            digest=digest,
            statuses=tuple(map(_status, statuses)),
        )
        for index, eps, label, image, label_name, digest, *statuses in lines
    ]


def read_answers(path: Path) -> list[Answer]:
    lines = (line.values() for line in read_table(path, ANSWER_COLUMNS))
    return [
        Answer(
            index=int(index),
            image=image,
            label=int(label) if label else None,
            label_name=label_name,
            prediction=int(prediction) if prediction else None,
            prediction_name=prediction_name,
            confidence=float(confidence) if confidence else None,
        )
        for index, image, label, label_name, prediction, prediction_name, confidence in lines
    ]


def read_patch_rows(path: Path) -> list[PatchRow]:
    shape = TypeAdapter(PatchRow)
    answers = ("prediction", "patched", "control", "detected")
    lines = read_table(path, PATCH_COLUMNS)
    return [shape.validate_python(line | {n: line[n] or None for n in answers}) for line in lines]


def _paired_columns(runs: Sequence[str]) -> list[str]:
    shared = [field.name for field in fields(PairedRow) if field.name != "statuses"]
    return [*shared, *(f"status:{run}" for run in runs)]


def _row(cells: dict[str, str]) -> Row:
    return Row(
        index=int(cells["index"]),
        eps=float(cells["eps"]),
        label=int(cells["label"]),
        status=_status(cells["status"]),
        example=cells["example"],
        image=cells["image"],
        label_name=cells["label_name"],
        prediction=int(cells["prediction"]) if cells["prediction"] else None,
        fooled_as=int(cells["fooled_as"]) if cells["fooled_as"] else None,
        attack=cells["attack"],
        distance=float(cells["distance"]) if cells["distance"] else None,
        smallest=float(cells["smallest"]) if cells["smallest"] else None,
        pose=cells["pose"],
        digest=cells["digest"],
        smoothed=int(cells["smoothed"]) if cells.get("smoothed") else None,
        radius=float(cells["radius"]) if cells.get("radius") else None,
        objects=int(cells["objects"]) if "objects" in cells else None,
        found=int(cells["found"]) if "found" in cells else None,
        lost=int(cells["lost"]) if "lost" in cells else None,
    )


def _status(cell: str) -> Status:
    if cell not in _STATUSES:
        raise ValueError(f"{cell[:40]!r} is not a status")
    return _STATUSES[cell]


def format_table(columns: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(guard, columns))
    for line in lines:
        writer.writerow([guard(cell) if isinstance(cell, str) else cell for cell in line])
    return text.getvalue()


def read_table(path: Path, columns: list[str], *extras: list[str]) -> Iterator[dict[str, str]]:
    """Each line by its columns, which any one of the `extras` may follow."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(map(_whole_line, file), strict=True)
        try:
            header = [unguard(cell) for cell in next(reader, [])]
            if header not in (columns, *(columns + extra for extra in extras)):
                raise ValueError("its columns are not those that Sparring writes")
            for cells in reader:
                if len(cells) != len(header):
                    raise ValueError(f"line {reader.line_num} has {len(cells)} cells")
                yield dict(zip(header, map(unguard, cells), strict=True))
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num}: {error}") from error


def _whole_line(line: str) -> str:
    if not line.endswith("\n"):
        raise ValueError("its last line is cut off")
    return line
