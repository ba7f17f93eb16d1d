"""What a model or weights file is, judged by its content and without unpickling it."""

import os
import re
import zipfile
from enum import Enum, auto
from pathlib import Path

from sparring.core.errors import InputError, damaged_file

_PICKLE_START = b"\x80"
_MODULE_MARK = b"_forward_hooks"  # an attribute of every nn.Module, and of no state dict


class FileKind(Enum):
    SAFETENSORS = auto()
    CHECKPOINT = auto()
    PICKLED_MODULE = auto()
    TORCHSCRIPT = auto()
    EXPORTED = auto()
    OTHER = auto()


def split_key(weights: Path) -> tuple[Path, str | None]:
    """The file and the KEY in FILE:KEY. A colon in a drive or in a file's own name is neither."""
    text = str(weights)
    if not weights.exists():
        for colon in reversed(range(len(weights.drive), len(text))):
            if text[colon] == ":" and Path(text[:colon]).is_file():
                return Path(text[:colon]), re.sub(r"[/\\]", ".", text[colon + 1 :]).strip(".")
    return weights, None


def weights_file(weights: str | os.PathLike[str]) -> Path:
    """The path that `--weights` names, without any `:KEY`."""
    return split_key(Path(weights).expanduser())[0]


def kind_of(path: Path) -> FileKind:
    """The file's kind. What a failed download leaves behind is refused by name."""
    try:
        with path.open("rb") as file:
            start = file.read(1 << 20)
    except OSError as error:
        raise InputError(f"Cannot read '{path}': {error.strerror}. Check the path.") from error
    if not start:
        raise InputError(f"'{path}' is empty. Download or save it again.")
    if start[8:10] == b'{"':  # a length, then a JSON header
        return FileKind.SAFETENSORS
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"'{path}' is a Git LFS pointer, not the file itself. Run: git lfs pull")
    if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        raise InputError(f"'{path}' is a web page, not a model. Download the raw file instead.")
    if start.startswith(b"PK"):
        return _kind_of_archive(path)
    if start.startswith(_PICKLE_START):
        return _kind_of_pickle(start)
    return FileKind.OTHER


def _kind_of_archive(path: Path) -> FileKind:
    try:
        with zipfile.ZipFile(path) as archive:
            # torch puts every record under one folder, of any name.
            records = {name.split("/", 1)[-1]: name for name in archive.namelist()}
            if "archive_format" in records or "serialized_exported_program.json" in records:
                return FileKind.EXPORTED
            if "constants.pkl" in records:
                return FileKind.TORCHSCRIPT
            if "data.pkl" in records:
                with archive.open(records["data.pkl"]) as pickled:
                    return _kind_of_pickle(pickled.read(1 << 20))
    except (zipfile.BadZipFile, OSError) as error:
        raise damaged_file(path, "its archive does not open") from error
    return FileKind.OTHER


def _kind_of_pickle(start: bytes) -> FileKind:
    return FileKind.PICKLED_MODULE if _MODULE_MARK in start else FileKind.CHECKPOINT
