"""The binary version of CIFAR-10 and CIFAR-100.

A record is its label (for CIFAR-100, the coarse label and then the fine one) and 3 x 32 x 32 bytes.
"""

import bisect
import itertools
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sparring.core.errors import InputError
from sparring.data.arrays import ArraySource
from sparring.data.class_names import read_class_names
from sparring.data.labels import labels_from_array
from sparring.data.limits import check_rows
from sparring.data.pixels import Pixels
from sparring.data.source import Source
from sparring.data.splits import Split, open_split
from sparring.data.storage import StoredArray, damaged_file

_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32
_CIFAR_100_FILES = ("train.bin", "test.bin")


def is_cifar(name: str) -> bool:
    return re.fullmatch(r"(data_batch_\d+|test_batch|train|test)\.bin", name) is not None


def refuse_pickled_cifar(path: Path, names: Sequence[str]) -> None:
    """`names` are the files at `path`."""
    if {"test_batch", "data_batch_1"} & set(names) or {"meta", "test"} <= set(names):
        raise InputError(
            f"{path} is the Python version of CIFAR, whose pickles could run code as they load. "
            "Download the binary version (cifar-10-binary.tar.gz or cifar-100-binary.tar.gz), or "
            "give FILE.py:factory that returns torchvision's Dataset."
        )


def open_cifar_folder(folder: Path, split: Split) -> Source:
    files: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if is_cifar(path.name):
            files.setdefault("test" if path.name.startswith("test") else "train", []).append(path)
    parts = [(part, partial(open_cifar, paths)) for part, paths in files.items()]
    return open_split(parts, split)


def open_cifar(paths: Sequence[Path]) -> Source:
    name = str(paths[0] if len(paths) == 1 else paths[0].parent)
    hundred = paths[0].name in _CIFAR_100_FILES
    label_bytes = 2 if hundred else 1
    files = [_records(path, label_bytes + _IMAGE_BYTES) for path in paths]
    starts = [0, *itertools.accumulate(file.shape[0] for file in files)]
    check_rows(starts[-1], name)

    def read_image(position: int) -> Pixels:
        file = bisect.bisect_right(starts, position) - 1
        return files[file][position - starts[file]][label_bytes:].reshape(_SHAPE)

    codes = [int(file[row][label_bytes - 1]) for file in files for row in range(file.shape[0])]
    names_file = paths[0].with_name("fine_label_names.txt" if hundred else "batches.meta.txt")
    names = read_class_names(names_file).names if names_file.is_file() else ()
    labels = labels_from_array(codes, name, names)
    return ArraySource(name, (starts[-1], *_SHAPE), read_image, labels)


def _records(path: Path, record_bytes: int) -> StoredArray:
    count, rest = divmod(path.stat().st_size, record_bytes)
    if rest:
        raise damaged_file(path, f"it is not a whole number of {record_bytes}-byte CIFAR records")
    return StoredArray(path, 0, (count, record_bytes), np.dtype(np.uint8))
