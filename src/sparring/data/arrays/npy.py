"""NumPy's .npy and .npz formats, read a row at a time and without pickle."""

import io
import math
import struct
import sys
import tokenize
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from sparring.core.errors import InputError
from sparring.data.arrays.on_disk import BEST_COMPRESSION, StoredArray, damaged_file, reading
from sparring.data.limits import MAX_ARRAY_BYTES, MAX_LOADED_BYTES, check_axes, check_bytes

_LONGEST_HEADER = 2**14  # NumPy reads none above 10,000 bytes
_ZIP_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and of the extra field


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    length: int  # in bytes, of the header itself


def file_rows(path: Path) -> tuple[tuple[int, ...], StoredArray | NDArray[Any]]:
    """The shape and the rows of an .npy file."""
    with reading(path), path.open("rb") as stream:
        header = _read_header(stream, path.stat().st_size, path)
        if header.fortran_order:
            return header.shape, _load(stream, header, path)
        return header.shape, StoredArray(path, header.length, header.shape, header.dtype)


def read_file(path: Path) -> NDArray[Any]:
    with reading(path), path.open("rb") as stream:
        return _load(stream, _read_header(stream, path.stat().st_size, path), path)


def members_of(path: Path) -> dict[str, zipfile.ZipInfo]:
    with reading(path), zipfile.ZipFile(path) as archive:
        return {info.filename.removesuffix(".npy").lower(): info for info in archive.infolist()}


def stored_shape(file: Path) -> tuple[int, ...]:
    """Of the one array in `file`; empty for any other file, which need not belong to the data."""
    with suppress(InputError):
        if file.suffix.lower() == ".npy":
            with reading(file), file.open("rb") as stream:
                return _parse_header(stream, file).shape
        if file.suffix.lower() == ".npz" and len(members := members_of(file)) == 1:
            return member_shape(file, *members.values())
    return ()


def member_shape(path: Path, member: zipfile.ZipInfo) -> tuple[int, ...]:
    with suppress(InputError), reading(path), _open_member(path, member) as stream:
        return _parse_header(stream, path).shape
    return ()


def member_rows(
    path: Path, x: zipfile.ZipInfo
) -> tuple[tuple[int, ...], StoredArray | NDArray[Any]]:
    with reading(path), _open_member(path, x) as stream:
        header = _read_header(stream, x.file_size, path)
        if header.fortran_order:  # an image's pixels are then spread over the whole file
            return header.shape, _load(stream, header, path)
        if x.compress_type == zipfile.ZIP_STORED:
            offset = _data_offset(path, x) + header.length
            return header.shape, StoredArray(path, offset, header.shape, header.dtype)
        unpack = partial(_open_member, path, x)
        return header.shape, StoredArray(path, header.length, header.shape, header.dtype, unpack)


def read_member(path: Path, member: zipfile.ZipInfo) -> NDArray[Any]:
    with reading(path), _open_member(path, member) as stream:
        header = _read_header(stream, member.file_size, path)
        return _load(stream, header, path)


def _open_member(path: Path, member: zipfile.ZipInfo) -> IO[bytes]:
    # NumPy writes only these, and zipfile unpacks the others with no bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{path} is not packed as NumPy packs. Write it with numpy.savez.")
    if max(member.compress_size, member.file_size // BEST_COMPRESSION) > path.stat().st_size:
        raise damaged_file(path, f"it is too short to hold {member.filename}")
    with zipfile.ZipFile(path) as archive:
        return archive.open(member.filename)  # keeps the file open until it is closed itself


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths: tuple[int, ...] = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
    return member.header_offset + _ZIP_HEADER.size + sum(lengths)


def _parse_header(stream: IO[bytes], path: Path) -> _Header:
    start = io.BytesIO(stream.read(_LONGEST_HEADER))  # a damaged header may claim gigabytes
    old = npy.read_magic(start) == (1, 0)
    read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    try:
        return _Header(*read(start), start.tell())
    except (SyntaxError, TypeError, LookupError, MemoryError, tokenize.TokenError) as error:
        raise damaged_file(path, "an array's header does not parse") from error


def _read_header(stream: IO[bytes], file_size: int, path: Path) -> _Header:
    header = _parse_header(stream, path)
    stream.seek(header.length)
    if header.dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which could run code as they load. Save plain "
            "arrays: numbers, or text by astype(str). Images of unequal sizes go in a folder."
        )
    if header.dtype.kind == "V" or header.dtype.itemsize == 0:
        raise InputError(
            f"{path} holds records or empty values. Save plain arrays of numbers or text."
        )
    check_axes([abs(length) for length in header.shape], str(path))
    size = math.prod(header.shape) * header.dtype.itemsize
    check_bytes(size, MAX_ARRAY_BYTES, str(path))
    if min(header.shape, default=0) < 0 or header.length + size > file_size:
        raise damaged_file(path, f"it is too short for an array of shape {header.shape}")
    return header


def _load(stream: IO[bytes], header: _Header, path: Path) -> NDArray[Any]:
    size = math.prod(header.shape) * header.dtype.itemsize
    check_bytes(size, MAX_LOADED_BYTES, f"An array of labels or in Fortran order in {path}")
    values = np.frombuffer(stream.read(size), header.dtype)
    if (
        values.dtype.kind == "U"
        and values.view(f"{values.dtype.byteorder}u4").max(initial=0) > sys.maxunicode
    ):
        raise damaged_file(path, "its text is not Unicode")
    return values.reshape(header.shape, order="F" if header.fortran_order else "C")
