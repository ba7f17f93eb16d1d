"""A training whose inputs are ready: the loop, the saved model, the audits and the report."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sparring.commands.audit.chunks import Progress
from sparring.commands.audit.report import AuditReport
from sparring.commands.audit.run import audit
from sparring.commands.audit.summary import model_facts
from sparring.commands.folders import begin_afresh, stored_report
from sparring.commands.identity import Identity, gets_right
from sparring.commands.train.announcing import OnCheck, announcing
from sparring.commands.train.pipelining import Pipelining
from sparring.commands.train.preparing import Parts
from sparring.commands.train.report import TrainReport
from sparring.commands.train.settings import WITHOUT_EPS
from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.modes import set_mode
from sparring.core.plans import refuse_changes
from sparring.data import Images
from sparring.data.images import damage_notes
from sparring.data.source import Note
from sparring.loading import renewed, save_model
from sparring.parallel.ranks import Ranks
from sparring.report.base import write_report
from sparring.report.names import EVENT_FILES, MODEL_FILES, REPORT
from sparring.report.schema import DataFacts, Finding, ModelFacts
from sparring.report.text import counted
from sparring.report.written import found, record
from sparring.threats import Ball
from sparring.training.checkpoints import Checkpoints
from sparring.training.choosing import RecipeLike, recipe_for
from sparring.training.feeding import Feed
from sparring.training.loop import Loop, Tally
from sparring.training.provable import proofs_to_audit, yardstick_for
from sparring.training.recipe import outline
from sparring.training.record import Check, TrainSettings
from sparring.training.updating import StepOptions
from sparring.training.watching import ModelWatcher

# Settings that change how a run goes, but not what it asks.
_FREE_ON_RESUME = {"accumulate", "compile", "device", "ranks"}


@dataclass(kw_only=True)
class TrainingRun:
    model: Model  # a private copy
    learnt: frozenset[str]  # the digests of all that it will have been trained on
    head: str | None
    recipe: RecipeLike
    settings: TrainSettings
    pipelining: Pipelining | None
    feed: Feed
    parts: Parts
    data: DataFacts
    notes: list[Note]
    auditing: dict[str, Any]  # keywords of `audit`
    folder: Path
    is_scratch: bool  # nobody could resume from the folder
    command: str | None
    started: float
    progress: Progress

    def __post_init__(self) -> None:
        self.start = renewed(copy.deepcopy(self.model), self.model.name)
        self.plan = _plan(
            model_facts(self.start), self.data, self.settings, len(self.parts.training)
        )
        self.identity = Identity({"model": self.start}, self.feed.pool.images)

    def finished(self, resume: bool) -> TrainReport | None:
        """The report, if the run that is to be resumed has one already."""
        folder, ranks = self.folder, self.feed.ranks
        if not (resume and ranks.on_first((folder / REPORT).exists)):
            return None
        report = stored_report(folder, TrainReport, ranks)
        further = (
            f"That run has finished. To train further, give {folder} as MODEL and a new --out."
        )
        before = _plan(report.before.model, report.data, report.settings, report.training_samples)
        refuse_changes(
            folder,
            before | {"no_images": report.audit.settings.no_images},
            self.plan | {"no_images": self.auditing["no_images"]},
            further if self.settings.steps > report.settings.steps else None,
        )
        self._refuse_other_model(report.before.model.sha256, report.checks[0].clean)
        if report.audit.data.sha256 != self._test_fingerprint():
            raise InputError(
                f"The run in {folder} has finished, and was audited on other images. Resume with "
                f"the same --test-data and --test-limit, or give {folder} to `sparring audit`."
            )
        Checkpoints(folder, self.plan, ranks).remove()
        return report

    def carry_out(
        self,
        *,
        overwrite: bool,
        resume: bool,
        checkpoint_every: int | None,
        tensorboard: bool,
        log: Callable[[str], None],
    ) -> TrainReport:
        settings, ranks = self.settings, self.feed.ranks
        recipe = recipe_for(self.recipe, self.model, settings, self.head)
        # The settings say all there is to say of a built-in recipe.
        plan = self.plan if isinstance(self.recipe, str) else self.plan | outline(recipe)
        checkpoints = Checkpoints(self.folder, plan, ranks)
        state = checkpoints.load() if resume else None
        if state:
            sha256 = checkpoints.loaded_plan["model"]["sha256"]
            self._refuse_other_model(sha256, state["watcher"]["checks"][0]["clean"])
        resumed_from = state["tally"]["step"] if state else None
        board = self.folder if tensorboard and ranks.rank == 0 else None

        def on_start() -> None:
            if not self.is_scratch:
                asked = self.folder, overwrite, resume, MODEL_FILES, self.identity
                ranks.on_first(lambda: begin_afresh(*asked))
            if resume:
                log("There is no checkpoint to resume, so training starts afresh.")

        # A pipeline's batches are whole, and its first rank alone trains and checks.
        feed = replace(self.feed, ranks=Ranks()) if self.pipelining else self.feed
        with announcing(log, len(self.parts.validation), board, resumed_from) as on_check:
            watcher = ModelWatcher(
                model=self.model,
                feed=feed,
                held_out=self.parts.validation,
                ball=Ball(settings.norm, settings.eps),
                steps=settings.steps,
                hardens=settings.recipe not in WITHOUT_EPS,
                average=settings.average,
                patience=settings.patience,
                on_check=partial(_listing_events, on_check, board) if board else on_check,
                proof_metric=yardstick_for(settings),
            )
            loop = Loop(
                recipe=recipe,
                feed=feed,
                steps=settings.steps,
                step_options=StepOptions(
                    settings.accumulate, settings.clip, settings.precision, settings.compile
                ),
                watcher=watcher,
                checkpoints=None if self.is_scratch else checkpoints,
                checkpoint_every=checkpoint_every,
                progress=lambda done, total: self.progress("Training", done, total),
                started=self.started,
            )
            if self.pipelining:
                tally, pipeline = self.pipelining.run(loop, ranks, state, on_start)
            else:
                tally, pipeline = loop.run(state, on_start), None

        watcher.finish()
        name = f"{self.model.name}, trained" if self.is_scratch else str(self.folder)
        trained = renewed(self.model, name).replaced(trained_on=self.learnt)
        saving = ranks.on_first(lambda: save_model(trained, self.folder))
        set_mode(trained, False)  # after saving, as undoing a merge leaves rounding errors
        before, after = self._audit(self.start, "before"), self._audit(trained, "after")
        notes = [*_findings(watcher, tally, settings), *self.notes, *saving, *self._data_notes()]
        report = TrainReport(
            steps=tally.step,
            resumed_from_step=resumed_from,
            images_per_second=tally.timed_images / (tally.timed_seconds or 1),
            seconds=time.monotonic() - loop.started,
            skipped_steps=tally.skipped,
            kept_step=watcher.kept_step,
            training_samples=len(self.parts.training),
            validation_samples=len(self.parts.validation),
            checks=watcher.checks,
            pipeline=pipeline,
            before=before,
            audit=after,
            warnings=[Finding(code=code, message=message) for code, message in notes],
            data=self.data,
            settings=settings,
            command=self.command,
            rows=after.rows,
            gallery=after.gallery,
            model_folder=self.folder,
            trained_model=trained,
        )
        if not self.is_scratch:
            ranks.on_first(lambda: write_report(report, self.folder))
            checkpoints.remove()
        return report

    def _refuse_other_model(self, sha256: str, clean: int) -> None:
        """`clean` is what the run's starting model got right of the held-out images."""

        def as_then() -> bool:
            images, held_out = self.feed.pool.images, self.parts.validation
            is_known = held_out and not self.settings.resize  # or the images have margins
            return not is_known or gets_right(self.start, images, held_out, clean)

        self.feed.ranks.on_first(lambda: self.identity.refuse_others(self.folder, sha256, as_then))

    def _audit(self, model: Model, when: str) -> AuditReport:
        return audit(
            model,
            self.parts.test,
            self.settings.eps,
            norm=self.settings.norm,
            seed=self.settings.seed,
            distributed=self.feed.ranks.size > 1,
            progress=lambda title, done, total: self.progress(f"Auditing {when}", done, total),
            **proofs_to_audit(self.settings),
            **self.auditing,
        )

    def _test_fingerprint(self) -> str:
        """Of the images that `_audit` would take."""
        model, seed = self.start, self.settings.seed
        with kept_random_state(seed % 2**32):  # a Dataset may draw
            return Images(
                self.parts.test,
                model.preprocessing,
                model.classes,
                limit=self.auditing["limit"],
                seed=seed,
                skip_damaged=self.auditing["skip_damaged"],
                fit_arrays=model.configured,
            ).fingerprint()

    def _data_notes(self) -> list[Note]:
        images = self.feed.pool.images
        # One set of images for everything has been explained already.
        notes = [note for note in images.notes if note[0] not in ("resized", "other-split")]
        return notes + damage_notes(images.skipped, "Left out of training")


def _listing_events(on_check: OnCheck, folder: Path, check: Check, alarm: str | None) -> None:
    """TensorBoard names and writes its own files."""
    before = set(found(folder, [EVENT_FILES]))
    on_check(check, alarm)
    if new := set(found(folder, [EVENT_FILES])) - before:
        record(folder, new)


def _plan(model: ModelFacts, data: DataFacts, settings: TrainSettings, size: int) -> dict[str, Any]:
    return {
        "model": model.model_dump(exclude={"name"}),
        "data": [data.sha256, size],
        **settings.model_dump(exclude=_FREE_ON_RESUME),
    }


def _findings(watcher: ModelWatcher, tally: Tally, settings: TrainSettings) -> list[Note]:
    notes = []
    if watcher.collapsed_at is not None:
        mend = "--recipe pgd with more --attack-steps, a smaller --eps or a lower --learning-rate"
        if watcher.proof_metric:
            smaller = "--smooth" if settings.smooth else "--eps"
            mend = f"more --epochs, a smaller {smaller} or a lower --learning-rate"
        message = (
            f"Training collapsed by step {watcher.collapsed_at:,}. The best weights, of step "
            f"{watcher.kept_step:,}, were kept. Try {mend}."
        )
        notes.append(("collapse", message))
    if settings.recipe == "patch":
        message = (
            "This run's audit tries no patch. To learn what the training achieved, give its folder "
            f"to `sparring patch` with --area {settings.area:g}."
        )
        notes.append(("patches-not-tried", message))
    if tally.step < settings.steps:
        message = (
            f"Training stopped at step {tally.step:,} of {settings.steps:,}, after "
            f"{counted(settings.patience or 0, 'check')} with no improvement."
        )
        notes.append(("stopped-early", message))
    if tally.skipped:
        message = (
            f"Skipped, as a loss or gradient was not finite: {counted(tally.skipped, 'step')}."
        )
        notes.append(("skipped-steps", message))
    return notes
