"""Labels as the data gives them, before any model is known."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError, first_line
from sparring.core.preprocessing import Classes
from sparring.data.limits import MAX_ARRAY_BYTES, MAX_CLASSES, check_bytes
from sparring.data.pixels import as_array

_GAP = re.compile(r"|nan|null|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)  # of pandas and Excel
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_LARGEST = 1e9


class UnknownLabelsError(InputError):
    """Something may hold labels, and nothing says whether it does."""


class NoClassesError(UnknownLabelsError):
    """The labels are plainly something else than one class for each image."""


@dataclass(frozen=True)
class Labels:
    # For each image, box or column, a position in `names`, or else a class index.
    codes: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    names: tuple[str, ...] = ()  # may hold classes that no image has
    # Whether the data itself numbers its classes, as opposed to only naming them.
    numbered: bool = True
    width: int = 0  # of one-hot rows
    ids: tuple[int, ...] = ()  # the data's number for each name, where those have gaps, as in COCO
    places: Mapping[int, str] | None = None  # where the codes are pixels': a mask that has each
    rows: NDArray[np.generic] | None = None  # each image's array, in place of a class
    # Where the codes are those of columns: the label for a class of the model's that has none.
    absent: float | None = None

    @property
    def count(self) -> int:
        return len(self.codes if self.rows is None else self.rows)

    def taken(self, places: Sequence[int]) -> "Labels":
        """Those of some of the images."""
        if self.rows is None:
            return replace(self, codes=self.codes[list(places)])
        return replace(self, rows=self.rows[list(places)])

    def classes(self, fewest: int = 2) -> Classes:
        if not self.names:
            return Classes.numbered(max(int(self.codes.max(initial=0)) + 1, self.width, fewest))
        numbers = [number for name in self.names if (number := as_index(name)) is not None]
        if not self.numbered and len(numbers) == len(self.names) and max(numbers) < MAX_CLASSES:
            return Classes.numbered(max(max(numbers) + 1, fewest))
        return Classes(self.names)


def labels_from_text(texts: Sequence[str], also: Iterable[str] = ()) -> Labels:
    """Labels that are names, in natural order. `also` are classes that may have no image."""
    names = tuple(sorted({*texts, *also}, key=natural_key))
    code_of = {name: code for code, name in enumerate(names)}
    return Labels(np.array([code_of[text] for text in texts], np.int64), names, numbered=False)


def labels_from_cells(cells: Sequence[str], known: Collection[str] = ()) -> Labels:
    """Labels that someone typed, where 'Sea_lion' and 'sea lion' are one class, unlike A and a.

    If they are some of the `known` classes, the rest of those count too.
    """
    spellings: dict[object, str] = {}
    merged = {}
    for cell in sorted(set(known) if set(cells) <= set(known) else set(cells)):
        index = as_index(cell)
        text = tidied(cell) if index is None else str(index)
        merged[cell] = spellings.setdefault(name_key(text) if len(text) > 1 else (text,), text)
    return labels_from_text([merged[cell] for cell in cells], merged.values())


def labels_from_array(values: object, name: str, names: Sequence[str] = ()) -> Labels:
    """Labels given as indices, a column of them, one-hot rows or text."""
    try:
        array = as_array(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise NoClassesError(
            f"The labels of {name} do not form an array ({first_line(error)}). "
            "Give one class for each image."
        ) from error
    if array.dtype.kind == "O":  # as pandas holds text
        array = np.array(array.tolist())
    width = 0
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "buif":
        array, width = _from_one_hot(array, name), array.shape[1]
    if array.shape[1:] == (1,) or array.ndim == 0:
        array = array.reshape(-1)
    if array.ndim != 1 or array.dtype.kind not in "buifSU":
        raise NoClassesError(
            f"The labels of {name} have the shape {array.shape} and the type {array.dtype}. "
            "Give one class for each image, as an index, a name or a one-hot row."
        )
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    if array.dtype.kind == "U":
        return labels_from_cells(array.tolist())
    numbers = array.astype(np.float64)
    end = len(names) or MAX_CLASSES
    valid = (numbers >= 0) & (numbers < end) & (numbers == numbers.round())
    if not valid.all():
        raise InputError(
            f"{name} has the label {array[valid.argmin()]}. "
            f"Give every image a whole number from 0 to {end - 1:,}."
        )
    return Labels(array.astype(np.int64), tuple(names), width=width)


def labels_from_lists(lists: Sequence[Collection[str]], name: str) -> Labels:
    """A column of 0 and 1 for each name."""
    labels = labels_from_cells([each for own in lists for each in own])
    check_bytes(8 * len(lists) * len(labels.names), MAX_ARRAY_BYTES, name)
    if not labels.names:
        raise InputError(f"No image of {name} has any label. Give some, or give --no-labels.")
    rows = np.zeros((len(lists), len(labels.names)), np.uint8)
    rows[np.repeat(np.arange(len(lists)), list(map(len, lists))), labels.codes] = 1
    return replace(labels, codes=np.arange(len(labels.names)), rows=rows, absent=0.0)


def labels_from(values: object, name: str, *, arrays: bool, names: Sequence[str] = ()) -> Labels:
    """With `arrays`, numbers are taken as they are, and lists that differ in length as sets."""
    if arrays and isinstance(values, list) and all(isinstance(each, list) for each in values):
        is_text = any(isinstance(item, str) for each in values for item in each)
        if names or is_text or len(set(map(len, values))) > 1:
            named = [[names[i] if i in range(len(names)) else str(i) for i in v] for v in values]
            return labels_from_lists(named, name)
    with suppress(ValueError, TypeError, RuntimeError):
        if arrays and not names and (rows := as_array(values)).dtype.kind in "buif" and rows.ndim:
            return Labels(rows=rows)
    return labels_from_array(values, name, names)


def _from_one_hot(rows: NDArray[np.generic], name: str) -> NDArray[np.intp]:
    values = rows.astype(np.float32)
    # Smoothed labels pass: one class has most of a total of 1.
    single = (abs(values.sum(1) - 1) < 0.01) & (values.max(1) > 0.5) & (values.min(1) >= 0)
    if not single.all():
        raise NoClassesError(
            f"The labels of {name} have the shape {rows.shape}, but row {single.argmin()} is not "
            "one-hot. Multi-label data needs --task multilabel, and a classifier one class each."
        )
    indices: NDArray[np.intp] = values.argmax(1)
    return indices


def as_index(text: str) -> int | None:
    """The whole number in '7', '007', '7.0' or '7.000e+00'; None for anything else."""
    text = unicodedata.normalize("NFKC", text).strip()
    if match := re.fullmatch(r"\+?([0-9]{1,18})(?:[.,]0+)?", text):
        return int(match[1])
    if re.fullmatch(r"[0-9](?:[.,][0-9]+)?[eE]\+0?[0-9]", text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else None
    return None


def as_number(value: object) -> float | None:
    """From a number or from text, where some locales write a decimal comma."""
    if isinstance(value, str) and len(value) < 400:
        text = unicodedata.normalize("NFKC", value).replace("\N{MINUS SIGN}", "-").strip()
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST:
        return float(value)
    return None


def is_gap(cell: str) -> bool:
    return _GAP.fullmatch(cell) is not None


def is_true(value: object) -> bool:
    return str(value).strip().casefold() in ("1", "1.0", "true")


def tidied(name: str) -> str:
    """A name without what does not show: odd spaces, and accents stored apart from letters."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def name_key(name: str) -> str:
    """A name without what people vary: case, and the underscores or hyphens between words."""
    folded = unicodedata.normalize("NFKC", name).casefold().replace("\u2019", "'")
    return " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", folded).split())


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts '2' before '10', whatever the case."""
    parts = re.split(r"([0-9]{1,600})", name.casefold())  # Python converts no longer number
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
