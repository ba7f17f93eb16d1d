"""IDX files, as MNIST and its relatives come, plain or gzipped.

An IDX file is two zero bytes, a type code, the number of axes, each axis' length as a big-endian
uint32, and then the values in C order.
"""

import gzip
import math
import re
import struct
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from sparring.core.errors import InputError
from sparring.data.arrays import ArraySource
from sparring.data.labels import Labels, labels_from_array
from sparring.data.limits import MAX_ARRAY_BYTES, MAX_LOADED_BYTES, check_bytes, check_rows
from sparring.data.source import Source
from sparring.data.splits import SPLIT_NAMES, Split, open_split, split_in
from sparring.data.storage import StoredArray, damaged_file, reading

_IMAGES = re.compile(r"(.*)images[-._]idx[34][-._]\w+(\.gz)?", re.IGNORECASE)
_LABELS = re.compile(r"(.*)labels[-._]idx1[-._]\w+(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BEST_COMPRESSION = 1032  # the most that deflate can shrink anything by


def is_idx_images(name: str) -> bool:
    return _IMAGES.fullmatch(name) is not None


def open_idx_folder(folder: Path, split: Split, names: Sequence[str] = ()) -> Source:
    files = _by_prefix(folder, _IMAGES)
    if len(files) == 1 and split_in(prefix := next(iter(files))) is None:
        return open_idx(files[prefix], names)
    parts = []
    for part in SPLIT_NAMES:
        paths = [path for prefix, path in files.items() if split_in(prefix) == part]
        if len(paths) > 1:
            raise _several_sets(folder, paths)
        parts += [(part, partial(open_idx, path, names)) for path in paths]
    if not parts:
        raise _several_sets(folder, list(files.values()))
    return open_split(parts, split)


def open_idx(path: Path, names: Sequence[str] = ()) -> Source:
    """The images in `path`, with the labels in the file of the same prefix beside it."""
    match = _IMAGES.fullmatch(path.name)
    assert match is not None
    with reading(path):
        with _open(path) as stream:
            shape, dtype = _read_header(stream, path)
            offset = stream.tell()
        unpack = partial(_open, path) if _is_gzipped(path) else None
    rows = StoredArray(path, offset, shape, dtype, unpack)
    labels_path = _by_prefix(path.parent, _LABELS).get(match[1])
    labels = None if labels_path is None else _read_labels(labels_path, names)
    return ArraySource(str(path), shape, rows.__getitem__, labels)


def _by_prefix(folder: Path, pattern: re.Pattern[str]) -> dict[str, Path]:
    """Where a file lies beside its gzipped copy, the plain one."""
    paths = sorted(folder.iterdir(), reverse=True)
    return {
        match[1]: path
        for path in paths
        if (match := pattern.fullmatch(path.name)) and path.name[0] != "." and path.is_file()
    }


def _several_sets(folder: Path, paths: list[Path]) -> InputError:
    return InputError(
        f"{folder} holds several sets of IDX files. Name one file of images, such as {paths[0]}."
    )


def _read_labels(path: Path, names: Sequence[str]) -> Labels:
    with reading(path), _open(path) as stream:
        shape, dtype = _read_header(stream, path)
        size = math.prod(shape) * dtype.itemsize
        check_bytes(size, MAX_LOADED_BYTES, str(path))
        values = np.frombuffer(stream.read(size + 1), dtype).reshape(shape)
    return labels_from_array(values, str(path), names)


def _read_header(stream: IO[bytes], path: Path) -> tuple[tuple[int, ...], np.dtype[Any]]:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or magic[3] == 0:
        raise damaged_file(path, "it does not start as an IDX file does")
    lengths = stream.read(4 * magic[3])
    if len(lengths) < 4 * magic[3]:
        raise damaged_file(path, "it ends inside its header")
    shape, dtype = struct.unpack(f">{magic[3]}I", lengths), np.dtype(_TYPES[magic[2]])
    size = math.prod(shape) * dtype.itemsize
    check_rows(shape[0], str(path))
    check_bytes(size, MAX_ARRAY_BYTES, str(path))
    room = path.stat().st_size * (_BEST_COMPRESSION if _is_gzipped(path) else 1)
    if stream.tell() + size > room:
        raise damaged_file(path, f"it is too short for an array of shape {shape}")
    return shape, dtype


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:  # browsers unpack a download and keep its name
        return file.read(2) == b"\x1f\x8b"


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if _is_gzipped(path) else path.open("rb")
