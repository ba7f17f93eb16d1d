"""Writing and reading a prediction's `boxes.csv`, as `samples.csv` is."""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from pydantic import TypeAdapter

from sparring.report.detection_schema import Box
from sparring.report.samples import format_table, read_table

_COLUMNS = [field.name for field in fields(Box)]
_SIGMAS = [name for name in _COLUMNS if name.startswith("sigma")]


def format_boxes(boxes: Iterable[Box]) -> str:
    return format_table(_COLUMNS, ([getattr(box, name) for name in _COLUMNS] for box in boxes))


def read_boxes(path: Path) -> list[Box]:
    shape = TypeAdapter(Box)
    lines = read_table(path, _COLUMNS)
    return [shape.validate_python(line | {n: line[n] or None for n in _SIGMAS}) for line in lines]
