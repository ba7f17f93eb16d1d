"""Reading the many small files that hold boxes, and looking into large ones."""

import mmap
from pathlib import Path

from sparring.core.errors import InputError
from sparring.core.text import read_text
from sparring.data.limits import MAX_BOX_FILE_BYTES


def read_box_text(file: Path, limit: int = MAX_BOX_FILE_BYTES) -> str:
    if file.is_file() and file.stat().st_size > limit:
        raise InputError(
            f"{file} is larger than {limit / 2**20:g} MiB, the limit for such a file. "
            "Check that it belongs to the data."
        )
    return read_text(file)


def contains(file: Path, *words: str) -> bool:
    """Whether a file has all of `words`, without reading it into memory."""
    if not file.is_file() or file.stat().st_size == 0:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
        encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(view[:2], "utf-8")
        return all(view.find(word.encode(encoding)) >= 0 for word in words)
