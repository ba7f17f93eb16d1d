"""NumPy's .npy and .npz formats, read a row at a time and without pickle."""

import io
import tokenize
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from sparring.core.errors import InputError, damaged_file
from sparring.data.arrays.on_disk import Header, Member, StoredArray, open_stream, reading

ARRAY_SUFFIXES = (".npy", ".npz")
_LONGEST_HEADER = 2**14  # NumPy reads none above 10,000 bytes


class NumpyFile:
    """The arrays of an .npz by their names in lower case, or that of an .npy under the name 'x'."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[str, Member] = {"x": None}
        if path.suffix.lower() == ".npz":
            with reading(path), zipfile.ZipFile(path) as archive:
                members = archive.infolist()
            self._members = {each.filename.removesuffix(".npy").lower(): each for each in members}
        self.names = list(self._members)

    def find(self, keys: Sequence[str], split: str) -> str:
        """The first of `keys`, or "". With a split, as Keras' x_test or MedMNIST's test_images."""
        names = (
            own
            for key in keys
            for own in ([f"{key}_{split}", f"{split}_{key}"] if split else [key])
        )
        return next((name for name in names if name in self._members), "")

    def whole(self, name: str) -> object:
        return self.array(name).whole

    def array(self, name: str) -> StoredArray:
        return StoredArray(self.path, _plain_header, self._members[name], exact=False)

    def shape(self, name: str) -> tuple[int, ...]:
        """Empty for what is no array, as that need not belong to the data."""
        path, member = self.path, self._members[name]
        with suppress(InputError), reading(path), open_stream(path, member) as stream:
            return _header(stream, path)[0]
        return ()


def stored_shape(path: Path) -> tuple[int, ...]:
    """Of the one array in the file; empty for any other file."""
    with suppress(InputError):
        if len((file := NumpyFile(path)).names) == 1:
            return file.shape(file.names[0])
    return ()


def _header(stream: IO[bytes], path: Path) -> Header:
    start = io.BytesIO(stream.read(_LONGEST_HEADER))  # a damaged header may claim gigabytes
    old = npy.read_magic(start) == (1, 0)
    try:
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(start)
    except (SyntaxError, TypeError, LookupError, MemoryError, tokenize.TokenError) as error:
        raise damaged_file(path, "an array's header does not parse") from error
    stream.seek(start.tell())
    return header


def _plain_header(stream: IO[bytes], path: Path) -> Header:
    *_, dtype = header = _header(stream, path)
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which could run code as they load. Save plain "
            "arrays: numbers, or text by astype(str). Images of unequal sizes go in a folder."
        )
    if dtype.kind == "V" or dtype.itemsize == 0:
        raise InputError(
            f"{path} holds records or empty values. Save plain arrays of numbers or text."
        )
    return header
