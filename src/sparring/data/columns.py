"""A column of the data as a name for each image: its site, its camera, its client."""

import numpy as np

from sparring.core.errors import InputError
from sparring.data.labels.columns import given_name
from sparring.data.source import Source


def column_of(source: Source, given: str, flag: str) -> tuple[str, list[str]]:
    """The column that the user names: its own name, and its value at each position, or ""."""
    if not source.columns:
        raise InputError(
            f"{source.name} has no columns, so {flag} cannot read '{given[:40]}'. Give a table, an "
            ".npz or a Parquet file that has it."
        )
    name = given_name(list(source.columns), given, flag, source.name)
    values = as_names(source.columns[name](), f"The values of '{name}' in {source.name}")
    if len(values) != len(source):
        raise InputError(
            f"{source.name} has {len(source):,} images, but {len(values):,} values of '{name}'. "
            "Give one for each image."
        )
    return name, values


def as_names(given: object, subject: str) -> list[str]:
    """From text or numbers, as an array or a list. 7.0 is "7", and NaN or None is ""."""
    cells = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(cells, list | tuple | range):
        cells = np.asarray(cells).tolist()
    if not isinstance(cells, list | tuple | range):
        raise InputError(f"{subject} are a single value. Give one for each image.")
    return [_as_name(cell, subject) for cell in cells]


def _as_name(cell: object, subject: str) -> str:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, list | tuple | dict):
        if isinstance(cell, dict) or len(cell) != 1:
            raise InputError(f"{subject} have another shape than one for each image. Give that.")
        return _as_name(cell[0], subject)
    if isinstance(cell, bytes):
        cell = cell.decode("utf-8", "replace")
    if cell is None or cell != cell:
        return ""
    return f"{cell:.0f}" if isinstance(cell, float) and cell % 1 == 0 else str(cell).strip()
