"""Finding the files that a manifest or an annotation names, as typed on any system."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path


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
