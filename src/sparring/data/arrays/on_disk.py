"""Reading any part of a large file without keeping it in memory.

A memory map would count every page that was touched against the process, so parts are read by
offset, and compressed data is first unpacked into a temporary file that has no name.
"""

import errno
import math
import os
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError, first_line

BEST_COMPRESSION = 1032  # the most that deflate can shrink anything by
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


def damaged_file(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} is damaged or incomplete ({reason}). Download or write it again; if it comes "
        "from Git LFS, run 'git lfs pull'."
    )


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
    """A C-ordered array at `offset` in a file, or in the stream that `unpack` opens from it."""

    def __init__(
        self,
        path: Path,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        unpack: Callable[[], IO[bytes]] | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self._path = path
        self._offset = offset
        self._unpack = unpack
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def __getitem__(self, row: int) -> NDArray[Any]:
        content = self._store.read(self._offset + row * self._row_bytes, self._row_bytes)
        if len(content) < self._row_bytes:
            raise damaged_file(self._path, f"it ends before row {row}")
        return np.frombuffer(content, self.dtype).reshape(self.shape[1:])

    @cached_property
    def _store(self) -> ByteStore:
        with reading(self._path):
            if self._unpack is None:
                return ByteStore(self._path)
            store = ByteStore()
            missing = self._offset + self.shape[0] * self._row_bytes
            with self._unpack() as stream:
                # Reading on to the end is what verifies the stream's checksum.
                while missing >= 0 and (chunk := stream.read(_CHUNK)):
                    store.append(chunk)
                    missing -= len(chunk)
            if missing:
                raise damaged_file(self._path, "its length is not what its header declares")
            return store
