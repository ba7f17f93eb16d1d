"""Reading text files as editors and spreadsheets save them."""

import tomllib
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from sparring.core.errors import InputError, first_line

MAX_TEXT_BYTES = 2**30  # of a table, a list of classes or a COCO file
_MAX_TOML_BYTES = 2**20


class NotTextError(InputError):
    """A file is in no encoding that is read."""


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, less its byte-order mark."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than 1 GiB, the limit for a text file. Split it.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    # Lists of names and paths are not prose, so no candidate is dropped for looking odd, and the
    # strictest one that decodes wins. "utf_16" is tried only where the file starts with its mark.
    encodings = ["utf_8", "utf_16", "cp1252"]
    matches = from_bytes(
        content, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False
    )
    match = min(matches, key=lambda found: encodings.index(found.encoding), default=None)
    if match is None or "\0" in str(match):
        raise NotTextError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    return str(match)


def read_toml(path: Path, flag: str) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > _MAX_TOML_BYTES:
        raise InputError(f"{path} is not a file of at most 1 MiB. Check the path after {flag}.")
    try:
        text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
        return tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " "))  # as a web page pastes it
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {first_line(error)}. Text and fractions need straight "
            'quotes, as in eps = "8/255"; a path with backslashes needs single ones.'
        ) from error
