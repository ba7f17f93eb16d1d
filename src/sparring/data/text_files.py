"""Rows and lines of text that a spreadsheet or a person wrote, and looking into large files."""

import csv
import io
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.core.errors import InputError
from sparring.core.text import read_text
from sparring.data.limits import MAX_BOX_FILE_BYTES

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = ",;\t|"
COMMENTS = ("# ", "```")
UNSEEN = "\ufeff\u200b\x1a"  # marks that joined files, web pages and DOS leave
HEADER_ROWS = 50  # how far down a header is looked for


def read_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is neither blank nor a comment, with its line, less empty cells at its end."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip().strip(UNSEEN) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith(COMMENTS):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"{path} does not read as a table at line {reader.line_num} ({error}). "
            "Look for a quotation mark that is never closed."
        ) from error


def read_small_text(file: Path, limit: int = MAX_BOX_FILE_BYTES) -> str:
    if file.is_file() and file.stat().st_size > limit:
        raise InputError(
            f"{file} is larger than {limit / 2**20:g} MiB, the limit for such a file. "
            "Check that it belongs to the data."
        )
    return read_text(file).strip(UNSEEN)


def read_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a comment, with its number."""
    for number, line in enumerate(read_small_text(file).splitlines(), 1):
        line = line.strip(UNSEEN).strip()
        if line and not line.startswith(("#", "```")):
            yield number, line


def contains(file: Path, *words: str) -> bool:
    """Whether a file has all of `words`, without reading it into memory."""
    if not file.is_file() or file.stat().st_size == 0:
        return False
    try:
        with _mapped(file) as view:
            encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(view[:2], "utf-8")
            return all(view.find(word.encode(encoding)) >= 0 for word in words)
    except PermissionError:  # a stray file need not be ours to read
        return False


def text_after(file: Path, word: str) -> str:
    """Some of what follows the last `word` in a UTF-8 file. Any other raises ValueError."""
    with _mapped(file) as view:
        if (start := view.rfind(word.encode())) < 0:
            raise ValueError(word)
        return view[start + len(word) : start + MAX_BOX_FILE_BYTES].decode()


@contextmanager
def _mapped(file: Path) -> Iterator[mmap.mmap]:
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
        yield view
