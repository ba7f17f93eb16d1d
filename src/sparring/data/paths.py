"""Listing folders in an order that all systems share, and finding files as typed on any."""

import itertools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from sparring.data.labels.parsing import natural_key
from sparring.data.limits import MAX_ROWS, check_rows

_SYSTEM_NAMES = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("lost+found", "thumbs.db", "desktop.ini"),
}


def list_folder(folder: Path, endings: str | tuple[str, ...] = "") -> tuple[list[str], list[str]]:
    """The names of its folders, and of its files that end so, less hidden and system ones."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES:
                (folders if entry.is_dir() else files).append(entry.name)
    files = [name for name in files if name.lower().endswith(endings)]
    return sorted(folders, key=natural_key), sorted(files, key=natural_key)


def all_files(folder: Path) -> list[str]:
    files = list(itertools.islice(walk(folder), MAX_ROWS + 1))
    check_rows(max(len(files), 1), str(folder))
    return files


def walk(
    folder: Path, levels: float = math.inf, *, lenient: bool = False, above: tuple[Path, ...] = ()
) -> Iterator[str]:
    """Every visible file, relative to `folder`. `lenient` passes over folders that do not open."""
    with suppress(*(OSError, ValueError) if lenient else ()):
        real = folder.resolve()
        if any(parent.is_relative_to(real) for parent in above):  # a link that leads back up
            return
        folders, files = list_folder(folder)
        yield from files
        for name in folders if levels > 1 else ():
            inner = walk(folder / name, levels - 1, lenient=lenient, above=(*above, real))
            yield from (f"{name}/{file}" for file in inner)


def find_root(roots: Iterable[Path], files: Sequence[str]) -> Path | None:
    """The first of `roots` from which some of the first `files` are found."""
    return next((root for root in roots if any(exists(root / f) for f in files[:20])), None)


def as_on_disk(root: Path, files: Iterable[str]) -> list[str]:
    """Paths typed where file names ignore case, spelled as this disk has them."""
    listing = cache(_listing)
    return [_respelled(root, file, listing) for file in files]


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long for a name, or in a closed folder; reading it will say which
        return False


def _respelled(root: Path, file: str, listing: Callable[[Path], dict[str, str]]) -> str:
    if exists(root / file):
        return file
    found = Path()
    for part in Path(file).parts:
        spelled = part if exists(root / found / part) else listing(root / found).get(folded(part))
        if spelled is None:
            return file
        found /= spelled
    return found.as_posix()


def _listing(folder: Path) -> dict[str, str]:
    try:
        return {folded(path.name): path.name for path in sorted(folder.iterdir())}
    except (OSError, ValueError):
        return {}


def by_prefix(folder: Path, pattern: re.Pattern[str]) -> dict[str, str]:
    """Files by the pattern's first group. Where one lies beside its gzipped copy, the plain one."""
    matches = map(pattern.fullmatch, reversed(list_folder(folder)[1]))
    return {match[1]: match[0] for match in matches if match and (folder / match[0]).is_file()}
