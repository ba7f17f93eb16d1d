"""What IDX and smallNORB share: files of one header and one C-ordered array, plain or gzipped."""

import gzip
import math
import re
import struct
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError
from sparring.data.arrays.on_disk import BEST_COMPRESSION, StoredArray, damaged_file, reading
from sparring.data.limits import (
    MAX_ARRAY_BYTES,
    MAX_LOADED_BYTES,
    check_axes,
    check_bytes,
    check_rows,
)
from sparring.data.source import Source
from sparring.data.splits import SPLIT_NAMES, Split, open_split, split_of

Header = tuple[tuple[int, ...], np.dtype[Any]]  # the array's shape and type


class ArrayFile:
    """Opening reads only the header, and checks it against the limits and the file's size."""

    def __init__(self, path: Path, read_header: Callable[[IO[bytes], Path], Header]) -> None:
        self._path = path
        with reading(path):
            with path.open("rb") as file:  # browsers unpack a download and keep its name
                self._gzipped = file.read(2) == b"\x1f\x8b"
            with self._open() as stream:
                self.shape, self._dtype = read_header(stream, path)
                self._offset = stream.tell()
            stored = path.stat().st_size
        self._size = math.prod(self.shape) * self._dtype.itemsize
        check_rows(self.shape[0], str(path))
        check_axes(self.shape, str(path))
        check_bytes(self._size, MAX_ARRAY_BYTES, str(path))
        end = self._offset + self._size
        if end > stored * (BEST_COMPRESSION if self._gzipped else 1):
            raise damaged_file(path, f"it is too short for an array of shape {self.shape}")
        if end < stored and not self._gzipped:
            raise damaged_file(path, f"it is too long for an array of shape {self.shape}")

    def rows(self, shape: tuple[int, ...]) -> StoredArray:
        """The values as an array of `shape`, whose rows are read as they are needed."""
        unpack = self._open if self._gzipped else None
        return StoredArray(self._path, self._offset, shape, self._dtype, unpack)

    def load(self) -> NDArray[Any]:
        check_bytes(self._size, MAX_LOADED_BYTES, str(self._path))
        with reading(self._path), self._open() as stream:
            stream.seek(self._offset)
            content = stream.read(self._size + 1)
        if len(content) != self._size:
            raise damaged_file(self._path, "its length is not what its header declares")
        return np.frombuffer(content, self._dtype).reshape(self.shape)

    def _open(self) -> IO[bytes]:
        return cast(IO[bytes], gzip.open(self._path)) if self._gzipped else self._path.open("rb")


def read_fields(stream: IO[bytes], layout: str, path: Path) -> tuple[int, ...]:
    """The next integers of a header, laid out as for `struct`."""
    size = struct.calcsize(layout)
    content = stream.read(size)
    if len(content) < size:
        raise damaged_file(path, "it ends inside its header")
    return struct.unpack(layout, content)


def by_prefix(folder: Path, pattern: re.Pattern[str]) -> dict[str, Path]:
    """Files by the pattern's first group. Where one lies beside its gzipped copy, the plain one."""
    paths = sorted(folder.iterdir(), reverse=True)
    return {
        match[1]: path
        for path in paths
        if (match := pattern.fullmatch(path.name)) and path.name[0] != "." and path.is_file()
    }


def open_by_split(
    folder: Path, files: Mapping[str, Path], open_file: Callable[[Path], Source], split: Split
) -> Source:
    """Open the file of images whose prefix names `split`, or else the only one."""
    if len(files) == 1 and split_of(prefix := next(iter(files))) is None:
        return open_file(files[prefix])
    parts = []
    for part in SPLIT_NAMES:
        paths = [path for prefix, path in files.items() if split_of(prefix) == part]
        if len(paths) > 1:
            raise _several_sets(folder, paths)
        parts += [(part, partial(open_file, path)) for path in paths]
    if not files:
        raise InputError(f"The files of images in {folder} cannot be read. Check for broken links.")
    if not parts:
        raise _several_sets(folder, list(files.values()))
    return open_split(parts, split)


def _several_sets(folder: Path, paths: list[Path]) -> InputError:
    return InputError(
        f"{folder} holds several sets of images. Name one file of images, such as {paths[0]}."
    )
