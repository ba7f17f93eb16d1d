"""Labels that are an array for each image: flags, values, identities, or a user's own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError
from sparring.data.labels.options import AS_GIVEN
from sparring.data.labels.parsing import Labels
from sparring.data.source import Source

Row = NDArray[np.float32]

_SAMPLE = 32  # images whose labels say which kind they are


def guessed_kind(source: Source) -> str:
    """Of labels that are no classes; "arrays" where they do not plainly show it."""
    assert source.label_array is not None
    some = range(0, len(source), max(1, len(source) // _SAMPLE))
    rows = np.stack([source.label_array(position) for position in some])
    known = rows[np.isfinite(rows)]
    if (known % 1).any():
        return "values"
    if rows.ndim == 2 and rows.shape[1] > 1:
        return "flags" if np.isin(known, (-1, 0, 1)).all() else "arrays"
    return "arrays"


def _as_they_are(source: Source) -> Source:
    return source.with_arrays("arrays", source.label_array) if source.label_array else source


def _as_flags(source: Source) -> Source:
    """1, 0, or NaN where it is unknown. An image has its class, or those of its objects."""
    is_map = source.masks or (source.label_array and source.label_array(0).ndim > 1)
    if is_map or not source.labelled:
        return source
    if (read := source.label_array) is None:
        return _flags_of_classes(source)

    def flags(position: int) -> Row:
        row = read(position)
        if len(odd := row[~(np.isnan(row) | np.isin(row, (-1, 0, 1)))]):
            raise InputError(
                f"The labels of {source.describe(position)} hold {odd[0]:g}. For multilabel, give "
                "each label as 1 or 0, or as -1 where it is unknown."
            )
        return np.where(row < 0, np.float32("nan"), row)

    return source.with_arrays("flags", flags, _columns(source))


def _flags_of_classes(source: Source) -> Source:
    labels = source.labels(range(len(source)))
    assert labels is not None
    width = len(labels.names) or len(labels.classes(fewest=1))

    def flags(position: int) -> Row:
        row = np.zeros(width, np.float32)
        codes = source.boxes(position)[:, 4] if source.has_boxes else source.label_code(position)
        row[np.asarray(codes, np.int64)] = 1
        return row

    # A list of the data's own says which classes were looked for. Of any other, nothing is known.
    absent = np.nan if labels.names and labels.numbered else 0.0
    return source.with_arrays(
        "flags", flags, replace(labels, codes=np.arange(width), absent=absent)
    )


def _as_values(source: Source) -> Source:
    if (read := source.label_array) is None:
        return source

    def values(position: int) -> Row:
        if np.isinf(row := read(position)).any():
            raise InputError(
                f"A label of {source.describe(position)} is infinite. Give NaN where it is unknown."
            )
        return row

    return source.with_arrays("values", values, _columns(source) if read(0).ndim == 1 else None)


def _columns(source: Source) -> Labels:
    assert source.label_array is not None
    width = len(source.label_array(0))
    return source.labels(()) or Labels(np.arange(width), width=width, absent=np.nan)


def _as_identities(source: Source) -> Source:
    """An identity, and the image's own position, by which a search leaves it out."""
    if source.label_kind != "classes" or (classes := source.own_classes()) is None:
        return source
    labels = source.labels(range(len(source)))
    assert labels is not None
    if source.numbering != AS_GIVEN:
        raise InputError("--label-shift and --class-order mean nothing for identities. Drop them.")
    # Names that are all numbers stand for those numbers.
    number = {code: int(name) for code, name in enumerate(labels.names) if not classes.named}

    def identity(position: int) -> Row:
        code = source.label_code(position)
        return np.array([number.get(code, code), position], np.float32)

    identified = source.with_arrays("identities", identity)
    identified.identities = classes
    return identified


# Each makes labels of its kind from those that a reader gave, or else leaves them as they are.
ARRAY_KINDS: dict[str, Callable[[Source], Source]] = {
    "arrays": _as_they_are,
    "flags": _as_flags,
    "values": _as_values,
    "identities": _as_identities,
}
