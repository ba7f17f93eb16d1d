"""The run folder, as every command and every rank comes by it."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic_core import to_jsonable_python

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.parallel.ranks import Ranks, joined
from sparring.report import (
    AuditReport,
    FederationReport,
    PatchReport,
    TrainReport,
    claim_folder,
    load_report,
)
from sparring.report.folder import (
    PROGRESS,
    TENSORBOARD,
    holds_training,
    refuse_occupied,
    remove_model,
)
from sparring.training.checkpoints import CHECKPOINT

Kind = TypeVar("Kind", AuditReport, FederationReport, PatchReport, TrainReport)


def check_output(folder: Path | None, overwrite: bool, resume: bool = False) -> None:
    if folder is None and (overwrite or resume):
        flag = "--resume" if resume else "--overwrite"
        raise InputError(f"{flag} needs the run folder. Name it with --out.")
    if overwrite and resume:
        raise InputError("--overwrite starts again and --resume goes on. Choose one.")


@contextmanager
def entered(
    folder: Path | None, *, may_exist: bool, distributed: bool, seed: int
) -> Iterator[tuple[Ranks, Path | None]]:
    """The ranks, and the first one's folder, which is checked but not yet touched.

    The global generators are seeded meanwhile, as a Dataset may draw from them.
    """

    def check(folder: Path) -> str:
        refuse_occupied(folder, overwrite=may_exist)
        return str(folder)

    with joined(distributed) as ranks:
        agreed = folder and Path(ranks.on_first(partial(check, folder)))
        with kept_random_state(seed % 2**32):
            yield ranks, agreed


def stored_report(folder: Path, kind: type[Kind], ranks: Ranks) -> Kind:
    """A finished run's report, read by the first rank, as other hosts may lack the folder."""

    def read() -> object:
        report = load_report(folder)
        if not isinstance(report, kind):
            raise InputError(f"{folder} holds another kind of run. Choose another --out.")
        # The fields themselves, as a dump leaves out the evidence.
        return report if ranks.size == 1 else to_jsonable_python(dict(report), bytes_mode="base64")

    content = ranks.on_first(read)
    if isinstance(content, dict):
        return kind.model_validate_json(json.dumps(content))
    return kind.model_validate(content)


def begin_afresh(folder: Path, overwrite: bool, resume: bool) -> None:
    """Claim the folder for a run that has no progress to go on from."""
    # A run that was killed as it began leaves nothing but these.
    stillborn = resume and {path.name for path in folder.glob("*")} <= {PROGRESS, TENSORBOARD}
    if stillborn and any(folder.glob(f"{PROGRESS}/[!.]*")):
        raise InputError(f"{folder} holds another kind of run. Choose another --out.")
    claim_folder(folder, overwrite=overwrite or stillborn)


def begin_training_afresh(folder: Path, overwrite: bool, resume: bool) -> None:
    """An earlier training's model and curves go too, or they would pass for this run's."""
    was_training = holds_training(folder) or (folder / PROGRESS / CHECKPOINT).exists()
    begin_afresh(folder, overwrite, resume)
    if was_training:
        remove_model(folder)


def scratch_folder(ranks: Ranks) -> Path:
    """Where files wait for `report.save`."""

    def make() -> str:
        folder = tempfile.mkdtemp(prefix="sparring-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return folder

    return Path(ranks.on_first(make))
