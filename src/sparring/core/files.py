"""Writing files so that a reader sees the old content or the new, never a part."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# By folder. Forked workers inherit it.
_watchers: dict[Path, Callable[[str, bytes], None]] = {}


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write `content` (text as UTF-8) beside `path`, flush it to disk, then move it into place."""
    # A file name that is not valid UTF-8 reaches us with surrogates in it.
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _announce(path.absolute(), data)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # which names no file, or the partial one
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def watching(folder: Path, before_write: Callable[[str, bytes], None]) -> Iterator[None]:
    """Call `before_write` with the name and content of each file that is written in `folder`."""
    _watchers[key := folder.absolute()] = before_write
    try:
        yield
    finally:
        _watchers.pop(key, None)


def _announce(path: Path, data: bytes) -> None:
    for folder in path.parents:
        if before_write := _watchers.get(folder):
            before_write(path.relative_to(folder).as_posix(), data)
            return
