"""CIFAR-10 and CIFAR-100, in the binary version and in the Python version.

A binary record is its label (for CIFAR-100, the coarse label and then the fine one) and 3 x 32 x 32
bytes. A Python file is a pickled dict with `data`, N x 3072 bytes, and a list of labels.
"""

import bisect
import io
import itertools
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError, damaged_file, first_line
from sparring.core.pickles import CodeInPickleError, Record, as_bytes, as_numpy, read_records
from sparring.data.arrays.on_disk import StoredArray, reading
from sparring.data.labels.class_names import read_class_names
from sparring.data.labels.columns import given_column
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import labels_from_array
from sparring.data.limits import MAX_LOADED_BYTES, check_bytes, check_rows
from sparring.data.pixels import Pixels
from sparring.data.source import ArraySource, Source
from sparring.data.splits import Split, open_split

_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32
_NOT_OF_ARRAYS = re.compile(
    r"(?!(numpy\.(dtype|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|_codecs\.encode)$).*",
    re.DOTALL,
)
_LONGEST_NAME = 500  # a pickle can repeat one at no cost
_NAME_KEYS = {  # each list of labels, and the list that names them
    "labels": "label_names",
    "fine_labels": "fine_label_names",
    "coarse_labels": "coarse_label_names",
}


def is_cifar(path: Path) -> bool:
    if path.name in ("train", "test"):
        return path.is_file() and path.with_name("meta").is_file()
    return (
        re.fullmatch(r"(data_batch_\d+|test_batch)(\.bin)?|(train|test)\.bin", path.name)
        is not None
    )


def open_cifar_folder(folder: Path, split: Split, options: LabelOptions) -> Source:
    paths = [path for path in sorted(folder.iterdir()) if is_cifar(path)]
    files: dict[str, list[Path]] = {}
    for path in [path for path in paths if path.suffix] or paths:
        files.setdefault("test" if path.name.startswith("test") else "train", []).append(path)
    return open_split(files.items(), partial(open_cifar, options=options), split)


def open_cifar(paths: Sequence[Path], options: LabelOptions) -> Source:
    name = str(paths[0] if len(paths) == 1 else paths[0].parent)
    hundred = paths[0].stem in ("train", "test")
    files: Sequence[StoredArray | NDArray[Any]]
    if pickled := not paths[0].suffix:
        files, codes, names = _read_pickles(paths, options, hundred=hundred)
    else:
        label_bytes = 2 if hundred else 1
        files = [_records(path, label_bytes + _IMAGE_BYTES) for path in paths]
        check_rows(sum(map(len, files)), name)
        codes = [int(file[row][label_bytes - 1]) for file in files for row in range(len(file))]
        names_file = paths[0].with_name("fine_label_names.txt" if hundred else "batches.meta.txt")
        named = names_file.is_file() and not options.no_labels
        names = read_class_names(names_file).names if named else ()
    starts = [0, *itertools.accumulate(map(len, files))]

    def read_image(position: int) -> Pixels:
        file = bisect.bisect_right(starts, position) - 1
        record: Pixels = files[file][position - starts[file]]
        return record[-_IMAGE_BYTES:].reshape(_SHAPE)

    labels = None if options.no_labels else labels_from_array(codes, name, names)
    source = ArraySource(name, (starts[-1], *_SHAPE), read_image, labels)
    source.has_columns = pickled
    return source


def _read_pickles(
    paths: Sequence[Path], options: LabelOptions, *, hundred: bool
) -> tuple[list[NDArray[Any]], list[int], tuple[str, ...]]:
    """Each file's images, all their labels, and the classes' names."""
    keys = ["fine_labels", "coarse_labels"] if hundred else ["labels"]
    given_column(["data"], options.image_column or "data", "--image-column", paths[0])
    key = keys[given_column(keys, options.label_column or keys[0], "--label-column", paths[0])]
    files, codes = [], []
    for path in paths:
        batch = _read_dict(path, ("data",) if options.no_labels else ("data", key))
        images, labels = batch.get("data"), np.ravel(batch.get(key, ())).tolist()
        if not isinstance(images, np.ndarray) or images.shape[1:] != (_IMAGE_BYTES,):
            raise damaged_file(path, f"it has no array 'data' of N x {_IMAGE_BYTES} bytes")
        if len(labels) != len(images) and not options.no_labels:
            raise InputError(
                f"{path} has {len(images):,} images but {len(labels):,} '{key}'. Give one for each "
                "image, or give --no-labels."
            )
        files.append(images)
        codes += labels
    meta, name_key = paths[0].with_name("meta" if hundred else "batches.meta"), _NAME_KEYS[key]
    named = meta.is_file() and not options.no_labels
    names = _read_dict(meta, (name_key,)).get(name_key, ()) if named else ()
    return files, codes, tuple(map(str, np.ravel(names)))


def _read_dict(path: Path, keys: Sequence[str]) -> dict[object, Any]:
    """Those of `keys` that the pickle has. A value is an array, or a list of numbers or text."""
    with reading(path):
        check_bytes(path.stat().st_size, MAX_LOADED_BYTES, str(path))
        content = io.BytesIO(path.read_bytes())
    try:
        return {
            name: list(map(_plain, value)) if isinstance(value, list) else as_numpy(value)
            for key, value in read_records(content, _NOT_OF_ARRAYS).items()
            if (name := _plain(key)) in keys
        }
    except CodeInPickleError as error:
        raise InputError(
            f"{path} holds a pickled {str(error)!r}, which could run code as it loads. Only "
            "arrays, lists, numbers and text are read."
        ) from error
    except Exception as error:  # a damaged pickle raises many kinds
        raise damaged_file(path, f"not a pickled dict of arrays: {first_line(error)}") from error


def _plain(value: Any) -> object:
    if isinstance(value, Record) and value.origin.startswith("numpy."):
        return as_numpy(value).item()
    if isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else as_bytes(value).decode(errors="replace")
    if len(text) > _LONGEST_NAME:
        raise ValueError("a name is too long")
    return text


def _records(path: Path, record_bytes: int) -> StoredArray:
    count, rest = divmod(path.stat().st_size, record_bytes)
    if rest:
        raise damaged_file(path, f"it is not a whole number of {record_bytes}-byte CIFAR records")
    return StoredArray(path, lambda *_: ((count, record_bytes), False, np.dtype(np.uint8)))
