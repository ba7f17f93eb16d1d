"""Choosing a run folder where the user names none."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparring.core.errors import InputError


def is_first_rank() -> bool:
    """Under `torchrun`, only the first rank prints and names folders."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


@contextmanager
def output_folder(out: Path | None, name: str) -> Iterator[Path]:
    """`out`; or a new folder called `name`, `name-2` and so on, which goes again if unused."""
    if out is not None or not is_first_rank():
        yield (out or Path(name)).expanduser()
        return
    had_parent = Path(name).parent.exists()
    folder = _reserve(name)
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
            if not had_parent:
                folder.parent.rmdir()


def _reserve(name: str) -> Path:
    # Making the folder is what keeps two runs that start together apart.
    for number in itertools.count(1):
        folder = Path(name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            if os.path.lexists(folder):
                continue
            raise InputError(f"Cannot make {folder}: {error.strerror}. Use --out.") from error
        break
    return folder


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """Add to any failure how to go on, if there is progress to go on from."""
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        from sparring.report.folder import has_progress

        if is_first_rank() and has_progress(folder):
            error.add_note(f"To go on, repeat the command with --out {folder} --resume.")
        raise
