"""The run folder, as every command and every rank comes by it."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from sparring.commands.identity import Identity
from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.parallel.ranks import Ranks, joined
from sparring.report.base import Report
from sparring.report.folder import (
    claim_folder,
    has_model,
    has_progress,
    locked,
    refuse_losses,
    refuse_occupied,
)
from sparring.report.names import LOCK, PROGRESS, REPORT, TENSORBOARD, WRITTEN
from sparring.report.reading import read_report
from sparring.report.written import recording

Kind = TypeVar("Kind", bound=Report)


def check_output(folder: Path | None, overwrite: bool, resume: bool = False) -> None:
    if folder is None and (overwrite or resume):
        flag = "--resume" if resume else "--overwrite"
        raise InputError(f"{flag} needs the run folder. Name it with --out.")
    if overwrite and resume:
        raise InputError("--overwrite starts again and --resume goes on. Choose one.")


@contextmanager
def entered(
    given: Mapping[str, Any], writes: Collection[str], seed: int
) -> Iterator[tuple[Ranks, Path | None]]:
    """The ranks, and the first one's folder, which is locked and checked but not yet cleared.

    `given` are the command's arguments, and `writes` glob patterns for all that it may write.
    The global generators are seeded meanwhile, as a Dataset may draw from them.
    """
    with joined(given["distributed"]) as ranks, ExitStack() as stack:

        def take() -> str:
            folder = Path(given["out"]).expanduser()
            stack.enter_context(locked(folder))
            refuse_occupied(folder, overwrite=given["overwrite"] or given.get("resume", False))
            refuse_losses(folder, writes, inputs_among(given))
            return str(folder)

        agreed = None if given["out"] is None else Path(ranks.on_first(take))
        if agreed and ranks.rank:
            stack.enter_context(recording(agreed))
        with kept_random_state(seed % 2**32):
            yield ranks, agreed


def inputs_among(given: Mapping[str, Any]) -> Iterator[Path]:
    """Each file or folder that a command's arguments name, other than its output."""
    for value in (value for name, value in given.items() if name not in ("out", "file")):
        is_few = isinstance(value, list | tuple) and len(value) <= 100  # and so not images
        for each in value if is_few else [value]:
            each = each.name if isinstance(each, Model) else each
            whole = str(each) if isinstance(each, str | PathLike) else ""
            for text in {whole, *whole.split(",")}:
                # As it is, and as in FILE:KEY, FILE.py:factory and hf:FOLDER.
                for name in {text, text.rpartition(":")[0], text.removeprefix("hf:")} - {""}:
                    with suppress(OSError, ValueError, RuntimeError):
                        if (path := Path(name).expanduser()).exists():
                            yield path


def stored_report(folder: Path, kind: type[Kind], ranks: Ranks) -> Kind:
    """A finished run's report, read by the first rank, as other hosts may lack the folder."""

    def read() -> object:
        refusal = f"{folder} holds another kind of run. Choose another --out."
        report = read_report(folder, [kind], lambda _: refusal)
        # The fields themselves, as a dump leaves out the evidence.
        return report if ranks.size == 1 else to_jsonable_python(dict(report), bytes_mode="base64")

    content = ranks.on_first(read)
    if isinstance(content, dict):
        return kind.model_validate_json(json.dumps(content))
    return kind.model_validate(content)


def begin_afresh(
    folder: Path, overwrite: bool, resume: bool, writes: Collection[str], identity: Identity
) -> None:
    """Claim the folder for a run that has no progress to go on from."""
    if resume and has_progress(folder):
        raise InputError(f"{folder} holds another kind of run. Choose another --out.")
    # A run that ended before it saved any work is begun again.
    names = {path.name for path in folder.iterdir()} - {LOCK, PROGRESS, TENSORBOARD}
    is_unsaved = not names or (WRITTEN in names and REPORT not in names and not has_model(folder))
    claim_folder(folder, overwrite=overwrite or (resume and is_unsaved), writes=writes)
    identity.save(folder)


def scratch_folder(ranks: Ranks) -> Path:
    """Where files wait for `report.save`."""

    def make() -> str:
        folder = tempfile.mkdtemp(prefix="sparring-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return folder

    return Path(ranks.on_first(make))
