"""A run's life, which every command that writes a run folder goes through."""

import atexit
import json
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic_core import to_jsonable_python

from sparring.commands.identity import Identity
from sparring.core.borrowing import borrowed, full_precision, kept_random_state
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.plans import refuse_changes
from sparring.loading.built_in import is_built_in
from sparring.options.declaring import Options
from sparring.options.shared import Progress, RunOptions
from sparring.parallel.ranks import Ranks, joined
from sparring.report.base import Report, write_report
from sparring.report.folder import (
    claim_folder,
    has_model,
    has_progress,
    locked,
    refuse_losses,
    refuse_occupied,
)
from sparring.report.judging import judged
from sparring.report.names import LOCK, PLAN, PROGRESS, REPORT, TENSORBOARD, VERDICT_FILES, WRITTEN
from sparring.report.policy import policy_in
from sparring.report.reading import read_report
from sparring.report.written import recording
from sparring.training.checkpoints import Checkpoints

Given = TypeVar("Given", bound=RunOptions)
Kind = TypeVar("Kind", bound=Report)

# All that must stay the same for two stretches of work to be one run. "model" has its facts.
Plan = dict[str, Any]

# Their values name no file, unless as FILE.py:function, so a run folder may be called after one.
_WORDS = {"recipe", "strategies", "baseline", "task", "target", "on", "goal", "norm", "effort"}
_WORDS |= {"group_by", "augment", "optimiser", "precision", "server", "aggregate", "device", "fit"}


class SavedWork(Protocol):
    loaded_plan: Plan

    def load(self) -> Any:
        """On every rank, once its plan is known to be this run's. None if there is none."""

    def remove(self) -> None: ...


class Run(ABC, Generic[Given, Kind]):
    """One call of a command. Making one checks what it can without opening any input."""

    report_class: type[Kind]
    products: ClassVar[Collection[str]] = ()  # an earlier run's files that only this kind replaces

    def __init__(self, options: Given) -> None:
        self.options = options
        self.progress: Progress = options.progress or (lambda title, done, total: None)
        self.log: Callable[[str], None] = options.log or (lambda line: None)
        self.started = time.monotonic()
        self.stack = ExitStack()  # closed when the run ends
        self.ranks = Ranks()
        self.folder: Path | None = None  # the first rank's
        self.plan: Plan = {}
        self.policy = policy_in(options)  # `prepare` refuses a rule on what it will not measure
        self.identity: Identity | None = None  # None where the run cannot be resumed
        self.is_whole = True  # or else its progress stays beside its report

    @abstractmethod
    def writes(self) -> Collection[str]:
        """Glob patterns for all that it may write."""

    @abstractmethod
    def prepare(self) -> None:
        """Open the inputs, and settle the settings, the `plan` and the `identity`."""

    def confirm(self, report: Kind) -> None:
        """Refuse to take a finished run's report for this one's, unless it is."""
        raise NotImplementedError("A command that offers --resume needs this.")

    @abstractmethod
    def work(self) -> Kind:
        """It calls `begin` where `resume` has nothing, once no more can fail for bad input."""

    def carry_out(self) -> Kind:
        options = self.options
        with joined(options.distributed) as self.ranks, self.stack:
            if options.out is not None:
                self._lock(options.out)
            self.stack.enter_context(kept_random_state(options.seed % 2**32))  # a Dataset may draw
            self.prepare()
            stored = self._stored_report() if self._has_finished() else None
            if stored is not None:
                self.confirm(stored)
            report = self.judged(self.work()) if stored is None else self._judged_late(stored)
            if (folder := self.folder) is not None and report is not stored:
                self.ranks.on_first(lambda: write_report(report, folder))
            if self.is_whole and self.saved_work:
                self.saved_work.remove()
            return report

    def judged(self, report: Kind, *, is_late: bool = False) -> Kind:
        if self.policy is None:
            return report
        verdict = judged(self.policy, report.figures()).model_copy(update={"is_late": is_late})
        return report.model_copy(update={"policy": verdict})

    def _judged_late(self, report: Kind) -> Kind:
        verdict = report.verdict()
        is_known = self.policy in (None, verdict and verdict.policy())
        return report if is_known else self.judged(report, is_late=True)

    @cached_property
    def checkpoints(self) -> Checkpoints | None:
        return Checkpoints(self.folder, self.plan, self.ranks) if self.folder else None

    @property
    def saved_work(self) -> SavedWork | None:
        return self.checkpoints if self.identity else None

    def resume(self, gives_saved_answers: Callable[[Any], bool] = lambda state: True) -> Any:
        """The saved work to go on from, or None. See `Identity.refuse_others` for the argument."""
        saved = self.saved_work
        if not (saved and self.options.resume) or (state := saved.load()) is None:
            return None
        self.refuse_other_models(_sha256_in(saved.loaded_plan), lambda: gives_saved_answers(state))
        return state

    def begin(self) -> None:
        """Clear the folder for a run that starts afresh. Until now, nothing in it has changed."""
        if (folder := self.folder) is not None:
            self.ranks.on_first(lambda: self._claim(folder))

    def refuse_other_run(
        self, before: Plan, gives_saved_answers: Callable[[], bool], mend: str | None = None
    ) -> None:
        refuse_changes(self.home, before, self.plan, mend)
        self.refuse_other_models(_sha256_in(before), gives_saved_answers)

    def refuse_other_models(self, sha256: str | None, as_then: Callable[[], bool]) -> None:
        identity, folder = self.identity, self.home
        assert identity is not None
        self.ranks.on_first(lambda: identity.refuse_others(folder, sha256, as_then))

    def borrow(self, *models: Model | None) -> None:
        """Evaluate these in full precision, and give them back as they were when the run ends."""
        for model in filter(None, models):
            self.stack.enter_context(borrowed(model))
        self.stack.enter_context(full_precision())

    def placement(self, model: Model) -> dict[str, Any]:
        return {"device": str(device_of(model)), "ranks": self.ranks.size}

    @cached_property
    def home(self) -> Path:
        """The run folder, or else a scratch one."""
        return self.folder or self.scratch_folder()

    def scratch_folder(self) -> Path:
        """Where files wait for `report.save`."""

        def make() -> str:
            folder = tempfile.mkdtemp(prefix="sparring-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            return folder

        return Path(self.ranks.on_first(make))

    def _lock(self, folder: Path) -> None:
        def take() -> str:
            self.stack.enter_context(locked(folder))
            refuse_occupied(folder, overwrite=self.options.overwrite or self.options.resume)
            writes = [*self.writes(), *VERDICT_FILES * bool(self.policy)]
            refuse_losses(folder, writes, inputs_among(self.options))
            return str(folder)

        self.folder = Path(self.ranks.on_first(take))
        if self.ranks.rank:
            self.stack.enter_context(recording(self.folder))

    def _claim(self, folder: Path) -> None:
        overwrite = self.options.overwrite
        if self.options.resume:
            if has_progress(folder):
                raise InputError(_other_kind(folder))
            # A run that ended before it saved any work is begun again.
            names = {path.name for path in folder.iterdir()} - {LOCK, PROGRESS, TENSORBOARD}
            overwrite = not names or (
                WRITTEN in names and REPORT not in names and not has_model(folder)
            )
        claim_folder(folder, overwrite=overwrite, writes=self.products)
        if self.identity is not None:
            self.identity.save(folder)

    def _has_finished(self) -> bool:
        """An audit that ran out of time has a report, and keeps its plan."""
        return self.options.resume and self.ranks.on_first(
            lambda: (self.home / REPORT).exists() and not (self.home / PLAN).is_file()
        )

    def _stored_report(self) -> Kind:
        """Read by the first rank, as other hosts may lack the folder."""
        kind, is_alone = self.report_class, self.ranks.size == 1

        def read() -> object:
            report = read_report(self.home, [kind], lambda _: _other_kind(self.home))
            # The fields themselves, as a dump leaves out the evidence.
            return report if is_alone else to_jsonable_python(dict(report), bytes_mode="base64")

        content = self.ranks.on_first(read)
        if isinstance(content, dict):
            return kind.model_validate_json(json.dumps(content))
        return kind.model_validate(content)


def inputs_among(options: Options) -> Iterator[Path]:
    """Each file or folder that a command's options name, other than its output."""
    for option, value in options:
        is_name = option == "model" and isinstance(value, str) and is_built_in(value)
        if is_name or option in ("out", "file"):
            continue
        is_few = isinstance(value, list | tuple) and len(value) <= 100  # and so not images
        for each in value if is_few else [value]:
            each = each.name if isinstance(each, Model) else each
            whole = str(each) if isinstance(each, str | PathLike) else ""
            for text in {whole, *whole.split(",")}:
                # As it is, and as in FILE:KEY, FILE.py:factory and hf:FOLDER.
                own = {text, text.removeprefix("hf:")} if option not in _WORDS else set()
                for name in {text.rpartition(":")[0], *own} - {""}:
                    with suppress(OSError, ValueError, RuntimeError):
                        if (path := Path(name).expanduser()).exists():
                            yield path


def _sha256_in(plan: Plan) -> str:
    """Of the first model."""
    model = plan["model"]
    return str((model[0] if isinstance(model, list) else model)["sha256"])


def _other_kind(folder: Path) -> str:
    return f"{folder} holds another kind of run. Choose another --out."
