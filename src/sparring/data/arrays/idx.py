"""IDX files, as MNIST and its relatives come, plain or gzipped.

An IDX file is two zero bytes, a type code, the number of axes, each axis' length as a big-endian
uint32, and then the values in C order.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from sparring.core.errors import damaged_file
from sparring.data.arrays.on_disk import Header, StoredArray, read_fields
from sparring.data.labels.parsing import labels_from_array
from sparring.data.paths import by_prefix
from sparring.data.source import ArraySource, Source

IDX_IMAGES = re.compile(r"(.*)images[-._]idx[34][-._]\w+(\.gz)?", re.IGNORECASE)
_LABELS = re.compile(r"(.*)labels[-._]idx1[-._]\w+(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def open_idx(path: Path, names: Sequence[str] = (), *, labelled: bool = True) -> Source:
    """The images in `path`, with the labels in the file of the same prefix beside it."""
    images, labels = StoredArray(path, _read_header), None
    prefix = IDX_IMAGES.sub(r"\1", path.name)
    if labelled and (name := by_prefix(path.parent, _LABELS).get(prefix)):
        file = path.with_name(name)
        labels = labels_from_array(StoredArray(file, _read_header).whole, str(file), names)
    return ArraySource(str(path), images.shape, images.__getitem__, labels)


def _read_header(stream: IO[bytes], path: Path) -> Header:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or magic[3] == 0:
        raise damaged_file(path, "it does not start as an IDX file does")
    return read_fields(stream, f">{magic[3]}I", path), False, np.dtype(_TYPES[magic[2]])
