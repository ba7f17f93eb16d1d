"""IDX files, as MNIST and its relatives come, plain or gzipped.

An IDX file is two zero bytes, a type code, the number of axes, each axis' length as a big-endian
uint32, and then the values in C order.
"""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from sparring.data.arrays.file_pairs import ArrayFile, Header, by_prefix, open_by_split, read_fields
from sparring.data.arrays.on_disk import damaged_file
from sparring.data.arrays.source import ArraySource
from sparring.data.labels.parsing import Labels, labels_from_array
from sparring.data.source import Source
from sparring.data.splits import Split

_IMAGES = re.compile(r"(.*)images[-._]idx[34][-._]\w+(\.gz)?", re.IGNORECASE)
_LABELS = re.compile(r"(.*)labels[-._]idx1[-._]\w+(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx_images(name: str) -> bool:
    return _IMAGES.fullmatch(name) is not None


def open_idx_folder(
    folder: Path, split: Split, names: Sequence[str] = (), *, labelled: bool = True
) -> Source:
    open_file = partial(open_idx, names=names, labelled=labelled)
    return open_by_split(folder, by_prefix(folder, _IMAGES), open_file, split)


def open_idx(path: Path, names: Sequence[str] = (), *, labelled: bool = True) -> Source:
    """The images in `path`, with the labels in the file of the same prefix beside it."""
    match = _IMAGES.fullmatch(path.name)
    assert match is not None
    images = ArrayFile(path, _read_header)
    labels_path = by_prefix(path.parent, _LABELS).get(match[1]) if labelled else None
    labels = None if labels_path is None else _read_labels(labels_path, names)
    return ArraySource(str(path), images.shape, images.rows(images.shape).__getitem__, labels)


def _read_labels(path: Path, names: Sequence[str]) -> Labels:
    return labels_from_array(ArrayFile(path, _read_header).load(), str(path), names)


def _read_header(stream: IO[bytes], path: Path) -> Header:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or magic[3] == 0:
        raise damaged_file(path, "it does not start as an IDX file does")
    return read_fields(stream, f">{magic[3]}I", path), np.dtype(_TYPES[magic[2]])
