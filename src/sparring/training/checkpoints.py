"""A run's whole state in one file, which is replaced atomically."""

import io
import json
import pickle
from pathlib import Path
from typing import Any

import torch

from sparring.core.errors import InputError, RunError
from sparring.core.files import write_atomically
from sparring.core.plans import refuse_changes
from sparring.parallel.ranks import Ranks
from sparring.report.names import CHECKPOINT, MODEL_FILES
from sparring.report.written import remove, remove_partial

_FORMAT = 2  # which adds the perturbations of a warm start, and Muon's state
_DAMAGE = (pickle.PickleError, RuntimeError, OSError, EOFError, LookupError, ValueError, TypeError)


def stored_plan(run_folder: Path) -> dict[str, Any]:
    """That of its checkpoint, whose tensors are not read. Empty unless there is a sound one."""
    try:
        stored = torch.load(run_folder / CHECKPOINT, "cpu", weights_only=True, mmap=True)
        return dict(json.loads(stored["plan"]))
    except _DAMAGE:  # which `Checkpoints.load` reports
        return {}


class Checkpoints:
    """Only the first rank touches the disk, so the others need not share it."""

    def __init__(self, run_folder: Path, plan: dict[str, Any], ranks: Ranks) -> None:
        """`plan` is all that must stay the same for two stretches of work to be one run."""
        self.path = run_folder / CHECKPOINT
        self._folder, self._plan, self._ranks = run_folder, plan, ranks
        self.loaded_plan: dict[str, Any] = {}

    def save(self, state: dict[str, Any]) -> None:
        if self._ranks.rank:
            return
        content = io.BytesIO()
        torch.save({"format": _FORMAT, "plan": json.dumps(self._plan), "state": state}, content)
        try:
            write_atomically(self.path, content.getvalue())
        except OSError as error:
            kept = " The last checkpoint is whole." if self.path.exists() else ""
            raise RunError(f"Cannot write {self.path}: {error.strerror}.{kept}") from error

    def load(self) -> dict[str, Any] | None:
        """The last state, on every rank; None if there is none yet."""
        content = b""
        if self._ranks.rank == 0:
            remove_partial(self._folder / name for name in (CHECKPOINT, *MODEL_FILES))
            content = self.path.read_bytes() if self.path.exists() else b""
        if not (content := self._ranks.from_first(content)):
            return None
        try:
            stored = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
            if stored["format"] > _FORMAT:
                raise InputError(f"{self.path} is from a newer Sparring. Upgrade to resume.")
            plan, state = json.loads(stored["plan"]), dict(stored["state"])
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{self.path} is damaged. Start again with --overwrite.") from error
        refuse_changes(self._folder, plan, self._plan)
        self.loaded_plan = plan
        return state

    def remove(self) -> None:
        if self._ranks.rank == 0:
            remove(self._folder, [CHECKPOINT])
