"""The run folder, as every command and every rank comes by it."""

import atexit
import shutil
import tempfile
from pathlib import Path

from sparring.core.errors import InputError
from sparring.parallel.ranks import Ranks
from sparring.report import claim_folder
from sparring.report.folder import PROGRESS, TENSORBOARD, refuse_occupied


def check_output(folder: Path | None, overwrite: bool, resume: bool = False) -> None:
    if folder is None and (overwrite or resume):
        flag = "--resume" if resume else "--overwrite"
        raise InputError(f"{flag} needs the run folder. Name it with --out.")
    if overwrite and resume:
        raise InputError("--overwrite starts again and --resume goes on. Choose one.")


def agreed_folder(folder: Path, ranks: Ranks, *, may_exist: bool) -> Path:
    """The first rank's folder, checked but not yet touched."""

    def check() -> str:
        refuse_occupied(folder, overwrite=may_exist)
        return str(folder)

    return Path(ranks.on_first(check))


def begin_afresh(folder: Path, overwrite: bool, resume: bool) -> None:
    """Claim the folder for a run that has no progress to go on from."""
    # A run that was killed as it began leaves nothing but these.
    stillborn = resume and {path.name for path in folder.glob("*")} <= {PROGRESS, TENSORBOARD}
    if stillborn and any(folder.glob(f"{PROGRESS}/[!.]*")):
        raise InputError(f"{folder} holds another kind of run. Choose another --out.")
    claim_folder(folder, overwrite=overwrite or stillborn)


def scratch_folder(ranks: Ranks) -> Path:
    """Where files wait for `report.save`."""

    def make() -> str:
        folder = tempfile.mkdtemp(prefix="sparring-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return folder

    return Path(ranks.on_first(make))
