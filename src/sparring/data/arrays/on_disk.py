"""Reading any part of a large file without keeping it in memory.

A memory map would count every page that was touched against the process, so parts are read by
offset, and compressed data is first unpacked into a temporary file that has no name.
"""

import errno
import gzip
import math
import os
import struct
import sys
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError, damaged_file, first_line
from sparring.data import limits

Header = tuple[tuple[int, ...], bool, np.dtype[Any]]  # shape, whether in Fortran order, and type
Member = zipfile.ZipInfo | None  # None where the array has the file to itself

_BEST_COMPRESSION = 1032  # the most that deflate can shrink anything by
_ZIP_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and of the extra field
_CHUNK = 2**20


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what a damaged or unreadable file raises into a message that names it."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from error
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        if getattr(error, "errno", None) == errno.EMFILE:
            raise InputError(f"Too many files are open to read {path}. Raise ulimit -n.") from error
        raise damaged_file(path, first_line(error)) from error


class ByteStore:
    """A file that is read by offset: the one at `path`, or a temporary one that is appended to."""

    def __init__(self, path: Path | None = None) -> None:
        self._file: IO[bytes] = (
            path.open("rb", buffering=0) if path else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        )
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def read(self, offset: int, size: int) -> bytes:
        if hasattr(os, "pread"):  # forked processes share the file's position
            return os.pread(self._file.fileno(), size, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def append(self, content: bytes) -> int:
        """Returns the offset at which `content` now lies."""
        with self._lock:
            offset = self._file.seek(0, 2)
            rest = memoryview(content)
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise InputError(
                    f"Cannot unpack the data into {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with more room."
                ) from error
            return offset


class StoredArray:
    """A header and an array's values, in a plain file, a gzipped one or a member of a zip file.

    Opening reads only the header, and checks it against the limits and the file's size.
    `exact` says that nothing may follow the values.
    """

    def __init__(
        self,
        path: Path,
        read_header: Callable[[IO[bytes], Path], Header],
        member: Member = None,
        *,
        exact: bool = True,
    ) -> None:
        self._path, self._member, name = path, member, str(path)
        with reading(path), open_stream(path, member) as stream:
            self.shape, self._fortran, self._dtype = read_header(stream, path)
            self._offset = stream.tell()
            room = member.file_size if member else path.stat().st_size
        gzipped = isinstance(stream, gzip.GzipFile)
        self._packed = gzipped or bool(member and member.compress_type != zipfile.ZIP_STORED)
        self._size = math.prod(self.shape) * self._dtype.itemsize
        limits.check_axes([abs(length) for length in self.shape], name)
        limits.check_rows(self.shape[0] if self.shape else 1, name)
        limits.check_bytes(self._size, limits.MAX_ARRAY_BYTES, name)
        end = self._offset + self._size
        if min(self.shape, default=0) < 0 or end > room * (_BEST_COMPRESSION if gzipped else 1):
            raise damaged_file(path, f"it is too short for an array of shape {self.shape}")
        if exact and end < room and not gzipped:
            raise damaged_file(path, f"it is too long for an array of shape {self.shape}")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row: int) -> NDArray[Any]:
        if self._fortran:  # an image's pixels are then spread over the whole file
            return np.asarray(self.whole[row])
        (store, start), size = self._store, self._size // len(self)
        content = store.read(start + self._offset + row * size, size)
        if len(content) < size:
            raise damaged_file(self._path, f"it ends before row {row}")
        return np.frombuffer(content, self._dtype).reshape(self.shape[1:])

    @cached_property
    def whole(self) -> NDArray[Any]:
        name = f"An array of labels or in Fortran order in {self._path}"
        limits.check_bytes(self._size, limits.MAX_LOADED_BYTES, name)
        with reading(self._path):
            content = b"".join(self._chunks())
            values = np.frombuffer(content, self._dtype, offset=self._offset)
        is_text = values.dtype.kind == "U"
        if is_text and values.view(f"{values.dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
            raise damaged_file(self._path, "its text is not Unicode")
        return values.reshape(self.shape, order="F" if self._fortran else "C")

    @cached_property
    def _store(self) -> tuple[ByteStore, int]:
        """The bytes, unpacked, and where the header starts in them."""
        with reading(self._path):
            store = ByteStore(None if self._packed else self._path)
            for chunk in self._chunks() if self._packed else ():
                store.append(chunk)
            if self._packed or self._member is None:
                return store, 0
            start = self._member.header_offset
            lengths = _ZIP_HEADER.unpack(store.read(start, _ZIP_HEADER.size))
            return store, start + _ZIP_HEADER.size + sum(lengths)

    def _chunks(self) -> Iterator[bytes]:
        """The header and the values."""
        missing = self._offset + self._size
        with open_stream(self._path, self._member) as stream:
            while missing and (chunk := stream.read(min(missing, _CHUNK))):
                missing -= len(chunk)
                yield chunk
            # Reading on to the end is what verifies a packed stream's checksum.
            if missing or (self._packed and stream.read(1)):
                raise damaged_file(self._path, "its length is not what its header declares")


def open_stream(path: Path, member: Member) -> IO[bytes]:
    if member is None:
        with path.open("rb") as file:  # browsers unpack a download and keep its name
            gzipped = file.read(2) == b"\x1f\x8b"
        return cast(IO[bytes], gzip.open(path)) if gzipped else path.open("rb")
    # NumPy writes only these, and zipfile unpacks the others with no bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{path} is not packed as NumPy packs. Write it with numpy.savez.")
    if max(member.compress_size, member.file_size // _BEST_COMPRESSION) > path.stat().st_size:
        raise damaged_file(path, f"it is too short to hold {member.filename}")
    with zipfile.ZipFile(path) as archive:
        return archive.open(member.filename)  # keeps the file open until it is closed itself


def read_fields(stream: IO[bytes], layout: str, path: Path) -> tuple[int, ...]:
    """The next integers of a header, laid out as for `struct`."""
    size = struct.calcsize(layout)
    if len(content := stream.read(size)) < size:
        raise damaged_file(path, "it ends inside its header")
    return struct.unpack(layout, content)
