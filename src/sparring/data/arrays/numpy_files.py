"""Images in an .npz or .npy file, with their labels in it or in a file beside it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sparring.core.errors import InputError
from sparring.core.text import read_text
from sparring.data import splits
from sparring.data.arrays import label_names
from sparring.data.arrays.npy import ARRAY_SUFFIXES, NumpyFile, stored_shape
from sparring.data.labels import columns
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import (
    Labels,
    UnknownLabelsError,
    as_number,
    is_gap,
    labels_from,
    labels_from_cells,
)
from sparring.data.masks.files import are_masks, label_keys, with_mask_arrays
from sparring.data.paths import list_folder
from sparring.data.source import ArraySource, Source
from sparring.data.splits import Split, is_of_split, split_of
from sparring.data.text_files import DELIMITERS, HEADER_ROWS, TABLE_SUFFIXES, read_rows

_IMAGE_KEYS = ("x", "images", "image", "data", "arr_0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")


def open_array_folder(folder: Path, split: Split, options: LabelOptions) -> Source | None:
    """None if no file in `folder` is an array of images."""
    names = [
        name
        for name in list_folder(folder, ARRAY_SUFFIXES)[1]
        if not label_names.names_labels(name)
    ]
    names = list(filter(label_names.names_images, names)) or [
        name
        for name in names
        if name.lower().endswith(".npz") or len(stored_shape(folder / name)) > 1
    ]
    open_file = partial(open_array_file, split=split, options=options)
    return splits.open_split_file(folder, names, open_file, split) if names else None


def open_array_file(path: Path, split: Split, options: LabelOptions) -> Source:
    file, given = NumpyFile(path), options.image_column
    keys = _IMAGE_KEYS if given is None else [given.lower()]
    parts = [(part or None, part) for part in ("", *splits.SPLIT_NAMES) if file.find(keys, part)]
    if parts:  # an array that names no split goes before those that do
        parts = parts if parts[0][0] else parts[:1]
        return splits.open_split(
            parts, lambda part: _open_part(file, file.find(keys, part), part, options), split
        )
    if given is None:
        raise InputError(
            f"{path} has no array 'x', only {file.names[:8]}. Name the images' with "
            "--image-column, or write it with numpy.savez(file, x=images, y=labels)."
        )
    x = columns.given_name(file.names, given.lower(), "--image-column", path)
    return _open_part(file, x, "", options)


def _open_part(file: NumpyFile, x: str, part: str, options: LabelOptions) -> Source:
    """`x` is the array of images, and `part` the split in its name, if it was found by that."""
    rows = file.array(x)
    source = ArraySource(str(file.path), rows.shape, rows.__getitem__, None)
    # Any other array of this split is a column: as site, or as site_test and test_site.
    own = {
        name.removesuffix(f"_{part}").removeprefix(f"{part}_"): name
        for name in file.names
        if name != x and not (part and split_of(name) and not is_of_split(name, part))
    }
    source.has_columns = True
    source.columns = {short: partial(file.whole, name) for short, name in own.items()}
    if options.no_labels:
        return source
    holder, y = _find_labels(file, x, part, len(source), options)
    if isinstance(holder, NumpyFile) and are_masks(holder.shape(y)[1:], options):
        return with_mask_arrays(source, holder.array(y), options)
    if holder is None:
        if not part and len(own) > bool(source.read_clients):
            message = f"{file.path} has no array 'y', so none of {file.names} was read as labels."
            source.notes.append(("labels-not-used", message))
        return source
    if isinstance(holder, NumpyFile):
        labels = labels_from(holder.whole(y), str(holder.path), arrays=options.arrays)
    else:
        cells = _label_cells(holder, len(source), options)
        numbers = list(map(as_number, cells)) if options.arrays else [None]
        labels = labels_from_cells(cells) if None in numbers else Labels(rows=np.array(numbers))
    if labels.count != len(source) and holder is not file:
        raise InputError(
            f"{file.path} has {len(source):,} images but {getattr(holder, 'path', holder)} has "
            f"{labels.count:,} labels. Name the right file with --labels, or give --no-labels."
        )
    return source.set_labels(labels)


def _find_labels(
    file: NumpyFile, x: str, part: str, count: int, options: LabelOptions
) -> tuple[NumpyFile | Path | None, str]:
    """A file and its array that has the labels or masks of `x`; or a table, or nothing."""
    path, given, y = file.path, options.label_column, None
    if options.labels is not None:
        if part:
            raise InputError(f"{path} has splits. With --labels, give --image-column too.")
    elif given is None:
        y = file.find(label_keys(_LABEL_KEYS, options), part)
        if y and not are_masks(file.shape(y)[1:], options):
            y = file.find(_LABEL_KEYS, part)
        y = y or label_names.find_label_array(x, count, file.names, file.shape, path)
    elif len(file.names) > 1:
        y = file.find([given.lower()], part)
        y = y or columns.given_name(file.names, given.lower(), "--label-column", path)
        if part and split_of(y) and not is_of_split(y, part):
            raise InputError(f"'{y}' in {path} is not of '{x}'. Give --image-column too.")
    if y:
        return file, y
    beside = _labels_beside(path, count, options, part)
    if beside is None or beside.suffix.lower() not in ARRAY_SUFFIXES:
        return beside, ""
    other = NumpyFile(beside)
    return other, other.names[_label_place(other.names, beside, options)]


def _labels_beside(path: Path, count: int, options: LabelOptions, part: str = "") -> Path | None:
    """The file that holds the labels of the `count` images in `path`."""
    if options.labels is not None:
        return Path(options.labels)
    arrays = list_folder(path.parent, ARRAY_SUFFIXES)[1]
    tables = filter(label_names.names_labels, list_folder(path.parent, TABLE_SUFFIXES)[1])
    # An array goes before a table of the same name, which may list the classes.
    files = {
        Path(name).stem: path.with_name(name) for name in (*tables, *arrays) if name != path.name
    }

    def shape_of(name: str) -> tuple[int, ...]:
        if files[name].suffix.lower() in ARRAY_SUFFIXES:
            return stored_shape(files[name])
        lines = len(read_text(files[name]).strip().splitlines())
        return (count,) if lines in (count, count + 1) else ()  # with or without a header

    found, sure = label_names.find_labels(f"{path.stem} {part}", count, files, shape_of)
    paths = [files[name] for name in found]
    paths = [each for each in paths if each.suffix.lower() in ARRAY_SUFFIXES] or paths
    if len(paths) > sure:
        raise UnknownLabelsError(
            f"The labels of {path} may be in {columns.listed([each.name for each in paths])} "
            "beside it. Name the file with --labels, or give --no-labels."
        )
    return paths[0] if paths else None


def _label_cells(file: Path, count: int, options: LabelOptions) -> list[str]:
    """A table with a row for each image, in their order."""
    text = read_text(file)
    readings = ([row for _, row in read_rows(text, each, file)] for each in DELIMITERS)
    rows = max(readings, key=lambda rows: len(rows[-1]) if rows else 0)
    if not rows:
        raise InputError(f"{file} is empty. Give a label for each image, or give --no-labels.")
    name = options.label_column or ""
    headers = [
        place
        for place, row in enumerate(rows[: max(1, min(len(rows) - count, HEADER_ROWS))])
        if columns.find_label_column(row) is not None
        or (not name.isdigit() and columns.find_given(row, name) is not None)
    ]
    header = [str(place + 1) for place in range(len(rows[0]))]
    if headers:  # below any title
        header, rows = rows[headers[-1]], rows[headers[-1] + 1 :]
    place = _label_place(header, file, options)
    if any(len(row) > len(header) or len(row) <= place or is_gap(row[place]) for row in rows):
        raise InputError(f"A row of {file} has no label, or too many cells. Give {count:,} labels.")
    return [row[place] for row in rows]


def _label_place(names: Sequence[str], file: Path, options: LabelOptions) -> int:
    if options.label_column is not None:
        return columns.given_column(names, options.label_column, "--label-column", file)
    if (place := 0 if len(names) == 1 else columns.find_label_column(names)) is None:
        raise columns.unknown_labels(file, names)
    return place
