"""Images in an .npz or .npy file, with their labels in it or in a file beside it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sparring.core.errors import InputError
from sparring.core.text import read_text
from sparring.data.arrays.label_names import (
    find_label_array,
    find_labels,
    names_images,
    names_labels,
)
from sparring.data.arrays.npy import ARRAY_SUFFIXES, NumpyFile, stored_shape
from sparring.data.arrays.source import ArraySource
from sparring.data.boxes.annotations import as_number
from sparring.data.labels import columns
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels, labels_from, labels_from_cells
from sparring.data.masks.files import MASK_KEYS, are_masks, with_mask_arrays
from sparring.data.paths import list_folder
from sparring.data.source import Source
from sparring.data.splits import (
    SPLIT_NAMES,
    Split,
    is_of_split,
    open_split,
    open_split_file,
    split_of,
)
from sparring.data.tables.rows import DELIMITERS, HEADER_ROWS, TABLE_SUFFIXES, read_rows

_IMAGE_KEYS = ("x", "images", "image", "data", "arr_0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
_CLIENT_KEYS = ("client", "clients", "client_id")


def open_array_folder(folder: Path, split: Split, options: LabelOptions) -> Source | None:
    """None if no file in `folder` is an array of images."""
    names = [name for name in list_folder(folder, ARRAY_SUFFIXES)[1] if not names_labels(name)]
    names = list(filter(names_images, names)) or [
        name
        for name in names
        if name.lower().endswith(".npz") or len(stored_shape(folder / name)) > 1
    ]
    open_file = partial(open_array_file, split=split, options=options)
    return open_split_file(folder, names, open_file, split) if names else None


def open_array_file(path: Path, split: Split, options: LabelOptions) -> Source:
    file = NumpyFile(path)
    names = file.names

    def find(keys: Sequence[str], part: str) -> str | None:
        if part:  # as in Keras' x_test and MedMNIST's test_images
            keys = [name for key in keys for name in (f"{key}_{part}", f"{part}_{key}")]
        return next((key for key in keys if key in names), None)

    def read_whole(name: str) -> object:
        return file.array(name).whole

    def find_chosen(given: str, flag: str, part: str) -> str:
        return find([given.lower()], part) or columns.given_name(names, given.lower(), flag, path)

    def labels_of(x: str, part: str, count: int) -> Labels | None:
        y = None
        if options.labels is not None:
            if part:
                raise InputError(f"{path} has splits. With --labels, give --image-column too.")
        elif options.label_column is None:
            y = find(_LABEL_KEYS, part) or find_label_array(x, count, names, file.shape, path)
        elif len(names) > 1:
            y = find_chosen(options.label_column, "--label-column", part)
            if part and split_of(y) and not is_of_split(y, part):
                raise InputError(f"'{y}' in {path} is not of '{x}'. Give --image-column too.")
        if y:
            return labels_from(file.array(y).whole, str(path), arrays=options.arrays)
        beside = _labels_beside(path, count, options, part)
        return None if beside is None else _read_labels(beside, count, path, options)

    def masks_of(x: str, part: str, count: int) -> Callable[[int], object] | None:
        given, is_dense = options.label_column, options.kind == "masks"
        usual = (*MASK_KEYS, *_LABEL_KEYS) if is_dense else (*_LABEL_KEYS, *MASK_KEYS)
        holder, y = file, find([given.lower()] if given else usual, part)
        if str(options.labels).lower().endswith(".npy") and not part:
            y = (holder := NumpyFile(Path(str(options.labels)))).names[0]
        if y is None or (holder, y) == (file, x) or not are_masks(holder.shape(y)[1:], options):
            return None
        if (rows := holder.shape(y)[0]) != count:
            raise InputError(f"{path} has {count:,} images but {rows:,} masks. Pair them.")
        return holder.array(y).__getitem__

    def open_part(part: str, x: str = "") -> Source:
        rows = file.array(x := x or str(find(keys, part)))
        count = len(
            ArraySource(str(path), rows.shape, rows.__getitem__, None)
        )  # if they are images
        masks = masks_of(x, part, count)
        labels = None if options.no_labels or masks else labels_of(x, part, count)
        source = ArraySource(str(path), rows.shape, rows.__getitem__, labels)
        if masks:
            with_mask_arrays(source, masks, options)
        source.has_columns = True
        source.columns = {  # as site, or as site_test and test_site
            name.removesuffix(f"_{part}").removeprefix(f"{part}_"): partial(read_whole, name)
            for name in names
            if name != x and not (part and split_of(name) and not is_of_split(name, part))
        }
        if client := find(_CLIENT_KEYS, part):
            source.read_clients = partial(read_whole, client)
        if not (source.labelled or part) and len(names) > 1 + bool(client):
            message = f"{path} has no array 'y', so none of {names} was read as labels."
            source.notes.append(("labels-not-used", message))
        return source

    given = options.image_column
    keys = _IMAGE_KEYS if given is None else [given.lower()]
    if find(keys, ""):
        return open_part("")
    if parts := [(part, part) for part in SPLIT_NAMES if find(keys, part)]:
        return open_split(parts, open_part, split)
    if given is not None:
        return open_part("", find_chosen(given, "--image-column", ""))
    raise InputError(
        f"{path} has no array 'x', only {names[:8]}. Name the images' with --image-column, or "
        "write it with numpy.savez(file, x=images, y=labels)."
    )


def _labels_beside(path: Path, count: int, options: LabelOptions, part: str = "") -> Path | None:
    """The file that holds the labels of the `count` images in `path`."""
    if options.labels is not None:
        return Path(options.labels)
    arrays = list_folder(path.parent, ARRAY_SUFFIXES)[1]
    tables = filter(names_labels, list_folder(path.parent, TABLE_SUFFIXES)[1])
    # An array goes before a table of the same name, which may list the classes.
    files = {
        Path(name).stem: path.with_name(name) for name in (*tables, *arrays) if name != path.name
    }

    def shape_of(name: str) -> tuple[int, ...]:
        if files[name].suffix.lower() in ARRAY_SUFFIXES:
            return stored_shape(files[name])
        lines = len(read_text(files[name]).strip().splitlines())
        return (count,) if lines in (count, count + 1) else ()  # with or without a header

    found, sure = find_labels(f"{path.stem} {part}", count, files, shape_of)
    paths = [files[name] for name in found]
    paths = [each for each in paths if each.suffix.lower() in ARRAY_SUFFIXES] or paths
    if len(paths) > sure:
        raise columns.UnknownLabelsError(
            f"The labels of {path} may be in {columns.listed([each.name for each in paths])} "
            "beside it. Name the file with --labels, or give --no-labels."
        )
    return paths[0] if paths else None


def _read_labels(file: Path, count: int, images: Path, options: LabelOptions) -> Labels:
    if file.suffix.lower() in ARRAY_SUFFIXES:
        arrays = NumpyFile(file)
        name = arrays.names[_label_place(arrays.names, file, options)]
        labels = labels_from(arrays.array(name).whole, str(file), arrays=options.arrays)
    else:
        cells = _label_cells(file, count, options)
        numbers = list(map(as_number, cells)) if options.arrays else [None]
        labels = labels_from_cells(cells) if None in numbers else Labels(rows=np.array(numbers))
    if labels.count != count:
        raise InputError(
            f"{images} has {count:,} images but {file} has {labels.count:,} labels. Name the "
            "right file with --labels, or give --no-labels."
        )
    return labels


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
    if any(len(row) > len(header) or len(row) <= place or not row[place] for row in rows):
        raise InputError(f"A row of {file} has no label, or too many cells. Give {count:,} labels.")
    return [row[place] for row in rows]


def _label_place(names: Sequence[str], file: Path, options: LabelOptions) -> int:
    if options.label_column is not None:
        return columns.given_column(names, options.label_column, "--label-column", file)
    if (place := 0 if len(names) == 1 else columns.find_label_column(names)) is None:
        raise columns.unknown_labels(file, names)
    return place
