"""`sparring.train`."""

import copy
import time
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from sparring.commands.audit.report import AuditReport
from sparring.commands.audit.run import audit
from sparring.commands.calls import command_line, with_keywords
from sparring.commands.facts import as_findings, data_facts, model_facts, training_notes
from sparring.commands.identity import Identity, gets_right
from sparring.commands.inputs import model_for, open_data, open_test_data, read_images, suited
from sparring.commands.kept_for_tests import described
from sparring.commands.leaks import fingerprint_and_leak, training_of
from sparring.commands.run import Plan, Run
from sparring.commands.train.holdout import Groups
from sparring.commands.train.inputs import (
    affordable_images,
    divided,
    fitted_head,
    has_statistics,
    knows_something,
    obstacle_to_warm_start,
    own_validation,
    rate_by_scale,
    rate_by_size,
    refuse_frozen_head,
    with_margins,
)
from sparring.commands.train.locator_data import Pasted
from sparring.commands.train.log import logging_checks
from sparring.commands.train.pipeline import check_pipeline, run_pipeline
from sparring.commands.train.recipes import recipe_settings
from sparring.commands.train.record import HoldoutFacts, WholeTest
from sparring.commands.train.report import TrainReport
from sparring.commands.train.settings import TrainOptions
from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError, Note
from sparring.core.factories import HUBS
from sparring.core.model import Model
from sparring.core.modes import set_mode
from sparring.core.plans import refuse_changes
from sparring.data import Source
from sparring.data.columns import column_of
from sparring.data.training_pool import Pool
from sparring.loading import renewed, save_model, trainable_copy
from sparring.loading.built_in import is_built_in
from sparring.options.shared import TaskOptions
from sparring.options.training import WITHOUT_EPS, TrainSettings
from sparring.parallel.ranks import Ranks
from sparring.report.gates import LEAK
from sparring.report.names import CHECKPOINT, MODEL_FILES, REPORT_FILES, SAMPLES_BEFORE
from sparring.report.schema import DataFacts, ModelFacts
from sparring.report.text import counted, printable
from sparring.threats import Ball
from sparring.training.checkpoints import stored_plan
from sparring.training.choosing import recipe_for
from sparring.training.feeding import Feed
from sparring.training.loop import Loop, Tally
from sparring.training.losses import require_own_loss
from sparring.training.options import planned_steps, tuning_batch, usual_augmentation
from sparring.training.provable import proof_metric_for, proofs_to_audit
from sparring.training.recipe import freeze, outline
from sparring.training.updating import StepOptions
from sparring.training.warm_start import MOST_STEPS, Perturbations
from sparring.training.watching import ModelWatcher

# Settings that change how a run goes, but not what it asks.
_FREE_ON_RESUME = {"accumulate", "compile", "device", "ranks"}
# Their attacks see the running statistics, and hardly carry over to a batch's own.
_ATTACKING = ("pgd", "trades", "fast", "generator", "patch", "fare")
_FEWEST_CHECKS = 20


@with_keywords(TrainOptions, "eps")
def train(options: TrainOptions) -> TrainReport:
    """Train a copy of the model, keep its best weights, and audit them on the test data.

    `recipe` is a built-in one's name, or a function from the model to a `training.Recipe`. The
    trained model is `report.trained_model`, and the folder that `report.save` or `out` writes is a
    MODEL.
    """
    return TrainRun(options).carry_out()


class TrainRun(Run[TrainOptions, TrainReport]):
    report_class = TrainReport
    products = MODEL_FILES

    def __init__(self, options: TrainOptions) -> None:
        super().__init__(options)
        self.settings = recipe_settings(options, options.recipe, options.augment or [])

    def writes(self) -> Collection[str]:
        return *REPORT_FILES, *MODEL_FILES, SAMPLES_BEFORE, CHECKPOINT

    def prepare(self) -> None:
        options, test_data = self.options, self.options.test_data
        if options.pipeline and not options.resume:  # a resumed run may have other attack steps
            check_pipeline(options, self.settings, self.ranks.size)
        source = open_data(options, "train")
        if options.recipe == "locator":
            scenes = open_test_data(options, test_data)
            test_data = Pasted(scenes, "test", options.area, options.seed)
            source = Pasted(source, "train", options.area, options.seed)
        model = trainable_copy(model_for(self._as_it_began(), source))
        require_own_loss(model, options.recipe)
        source = suited(source, model, needs_labels=True)
        model, self.head, self.notes = fitted_head(
            model, source, forced=options.new_head, seed=options.seed, recipe=options.recipe
        )
        freeze({"": model.network}, options.freeze)
        refuse_frozen_head(model, self.head)
        self._settle(self._read(model, source, test_data))
        if options.pipeline:
            check_pipeline(options, self.settings, self.ranks.size)
        self.start = renewed(copy.deepcopy(self.model), self.model.name)
        size = len(self.parts.training)
        self.plan = _plan(model_facts(self.start), self.data, self.settings, size, self.holdout)
        self.identity = Identity({"model": self.start}, self.feed.pool.images)

    def _read(self, model: Model, source: Source, test_data: object) -> Pool:
        """Read and divide the images. Bad test data is refused now, and not after the training."""
        options = self.options
        model, uncropped = with_margins(model, source, options.resize)
        reader = model.replaced(preprocessing=uncropped)
        images = read_images(reader, source, options, options.limit)
        classes = model.classes if source.identities else images.classes  # which name no outputs
        model = self.model = model.replaced(classes=classes)
        pool = Pool(images, self.progress, model.preprocessing.size if options.resize else None)
        test = open_test_data(options, test_data)
        column = options.holdout_by or self._earlier_column(source)
        groups = None if column is None else Groups(source, pool.positions, column)
        held_out = self._held_out(source, test, groups)
        parts = divided(model, pool, test, test_data is not None, options.seed, held_out, groups)
        self.parts, self.holdout = parts, groups.facts() if groups else None
        self.learnt = model.trained_on | images.digests(parts.training)
        self.test_limit = options.test_limit or min(
            affordable_images(model), len(parts.test.positions)
        )
        tested = read_images(model, suited(parts.test, model), options, self.test_limit)
        self.test_part = None if parts.test is test else described(model, parts.test)
        fingerprint, leak = fingerprint_and_leak(images, parts.training, tested)
        self.data = data_facts(images, fingerprint, available=len(source))
        self.notes += parts.notes + (groups.notes if groups else [])
        if leak is not None:
            self.notes = [leak, *(note for note in self.notes if note[0] != LEAK)]
        return pool

    def _earlier_column(self, source: Source) -> str | None:
        """That of MODEL's own training. Divided otherwise, the test part would not be unseen."""
        run = training_of(self.options.weights or self.options.model)
        if run is None or run.holdout is None:
            return None
        try:
            column, _ = column_of(source, run.holdout.column, "--holdout-by")
        except InputError:  # other data
            return None
        self.log(f"Keeping --holdout-by {printable(column)} from the model's last training.")
        return column

    def _held_out(self, source: Source, test: Source, groups: Groups | None) -> Pool | None:
        options, earlier = self.options, self._earlier_settings
        began_without = bool(earlier) and not (earlier.get("validation") or groups)
        if options.val_data is None and (began_without or options.recipe == "locator"):
            return None
        if (images := own_validation(self.model, options, source, test, groups)) is None:
            return None
        self.settings = self.settings.replaced(validation=images.fingerprint())
        return Pool(images, self.progress)

    def _settle(self, pool: Pool) -> None:
        """Fill in the defaults that follow from the task, the model and the data."""
        options, model, task = self.options, self.model, self.model.task
        earlier = self._earlier_settings
        is_from_hub = isinstance(options.model, str) and options.model.startswith(HUBS)
        knows = is_from_hub or bool(options.weights) or knows_something(model, pool)
        tunes = bool(earlier.get("fine_tuning")) if earlier else knows
        size = tuning_batch(task.batch_size, len(self.parts.training)) if tunes else task.batch_size
        size = options.batch_size or size
        feed = self.feed = Feed(pool, self.parts.training, size, options.seed, (), self.ranks)
        steps = planned_steps(feed, options.epochs, options.steps, tunes=tunes, length=task.length)
        usual = (
            usual_augmentation(feed, steps, tunes=tunes) if task.augment is None else task.augment
        )
        feed.augment = usual if options.augment is None else options.augment
        keeps = tunes and options.recipe in _ATTACKING and has_statistics(model)
        self.settings = self.settings.replaced(
            steps=steps,
            batch_size=feed.batch_size,
            augment=list(feed.augment),
            fine_tuning=tunes,
            bn_statistics=options.bn_statistics or ("keep" if keeps else None),
            new_head=self.head is not None,
            **self.placement(model),
        )
        if isinstance(options.recipe, str):
            self._settle_optimiser(earlier, knows)
            self._settle_attack(earlier)

    @cached_property
    def _earlier_settings(self) -> Plan:
        """Of the run to resume, which goes on as it began, whatever the defaults are now."""
        if not self.options.resume:
            return {}
        if self._has_finished():
            return self._stored_report().settings.model_dump()
        return self.ranks.on_first(lambda: stored_plan(self.home))

    def _as_it_began(self) -> TrainOptions:
        """With the start that a new `capsules` had in the run to resume."""
        options, earlier = self.options, self._earlier_settings
        aligned = not earlier or bool(earlier.get("aligned"))
        self.settings = self.settings.replaced(aligned=aligned)
        if aligned or not (isinstance(options.model, str) and is_built_in(options.model)):
            return options
        name, _, given = options.model.partition(":")
        older = f"capsules:aligned=false,{given}"
        return options.replaced(model=older) if name == "capsules" else options

    def _settle_optimiser(self, earlier: Plan, knows: bool) -> None:
        options, model = self.options, self.model
        suits_muon = options.recipe == "pgd" and model.task.starts_warm and not knows
        optimiser: str | None = options.optimiser or ("muon" if suits_muon else "adamw")
        if "recipe" in earlier:
            optimiser = earlier.get("optimiser")  # None from before there was a choice
            then = optimiser or "adamw"
            refuse_changes(self.home, {"optimiser": then}, {"optimiser": options.optimiser or then})
        usual = rate_by_size(model, knows=knows)
        rate = options.learning_rate or max(usual, rate_by_scale(model) * self.settings.fine_tuning)
        self.settings = self.settings.replaced(optimiser=optimiser, learning_rate=rate)

    def _settle_attack(self, earlier: Plan) -> None:
        """Give pgd a warm start, unless its steps were asked for or it would gain nothing."""
        options, feed = self.options, self.feed
        if options.recipe != "pgd" or options.attack_steps or not self.model.task.starts_warm:
            return
        if earlier:
            if not earlier.get("warm_start"):
                return
        elif options.pipeline or self.settings.steps <= feed.steps_per_epoch:
            return
        elif obstacle := obstacle_to_warm_start(feed):
            self.log(f"Training is slower, as no perturbations are kept: {obstacle}.")
            return
        self.settings = self.settings.replaced(warm_start=True, attack_steps=MOST_STEPS)
        feed.perturbations = Perturbations(feed.positions, feed.pool.images.preprocessing.shape)

    def confirm(self, report: TrainReport) -> None:
        folder, options = self.home, self.options
        further = (
            f"That run has finished. To train further, give {folder} as MODEL and a new --out."
        )
        size = report.training_samples
        self.refuse_other_run(
            _plan(report.before.model, report.data, report.settings, size, report.holdout),
            lambda: self._gets_right(report.checks[0].clean),
            further if self.settings.steps > report.settings.steps else None,
        )
        refuse_changes(
            folder, {"no_images": report.audit.settings.no_images}, {"no_images": options.no_images}
        )
        with kept_random_state(options.seed % 2**32):  # as in the audit, for a Dataset that draws
            tested = read_images(self.start, self.parts.test, options, self.test_limit)
            if report.audit.data.sha256 != tested.fingerprint():
                raise InputError(
                    f"The run in {folder} has finished, and was audited on other images. Resume "
                    "with the same --test-data and --test-limit, or give "
                    f"{folder} to `sparring audit`."
                )

    def work(self) -> TrainReport:
        options, settings, ranks = self.options, self.settings, self.ranks
        recipe = recipe_for(options.recipe, self.model, settings, self.head)
        if not isinstance(options.recipe, str):  # the settings say all there is of a built-in one
            self.plan |= outline(recipe)
        state = self.resume(lambda state: self._gets_right(state["watcher"]["checks"][0]["clean"]))
        resumed_from = state["tally"]["step"] if state else None
        home = self.home  # on every rank, which agree on it
        board = home if options.tensorboard and ranks.rank == 0 else None

        def on_start() -> None:
            self.begin()
            if options.resume:
                self.log("There is no checkpoint to resume, so training starts afresh.")

        # A pipeline's batches are whole, and its first rank alone trains and checks.
        feed = replace(self.feed, ranks=Ranks()) if options.pipeline else self.feed
        with logging_checks(self.log, len(self.parts.validation), board, resumed_from) as on_check:
            watcher = ModelWatcher(
                model=self.model,
                feed=feed,
                pool=self.parts.held_out,
                held_out=self.parts.validation,
                ball=Ball(settings.norm, settings.eps),
                steps=settings.steps,
                hardens=settings.recipe not in WITHOUT_EPS,
                average=settings.average,
                patience=settings.patience,
                on_check=on_check,
                proof_metric=proof_metric_for(settings),
            )
            loop = Loop(
                recipe=recipe,
                feed=feed,
                steps=settings.steps,
                step_options=StepOptions(
                    settings.accumulate,
                    settings.clip,
                    settings.precision,
                    settings.compile,
                    keeps_statistics=settings.bn_statistics == "keep",
                ),
                watcher=watcher,
                check_every=self._epochs_between_checks(),
                checkpoints=self.checkpoints,
                checkpoint_every=options.checkpoint_every,
                progress=lambda done, total: self.progress("Training", done, total),
                started=self.started,
            )
            if options.pipeline and (steps := settings.attack_steps):
                tally, pipeline = run_pipeline(options, steps, loop, ranks, state, on_start)
            else:
                tally, pipeline = loop.run(state, on_start), None

        watcher.finish()
        name = str(self.folder or f"{self.model.name}, trained")
        trained = renewed(self.model, name).replaced(trained_on=self.learnt)
        saving = ranks.on_first(lambda: save_model(trained, home))
        set_mode(trained, False)  # after saving, as undoing a merge leaves rounding errors
        before, after = self._audit(self.start, "before"), self._audit(trained, "after")
        notes = [
            *_findings(watcher, tally, settings),
            *self.notes,
            *saving,
            *training_notes(feed.pool.images),
        ]
        return TrainReport(
            steps=tally.step,
            resumed_from_step=resumed_from,
            images_per_second=tally.timed_images / (tally.timed_seconds or 1),
            seconds=time.monotonic() - loop.started,
            skipped_steps=tally.skipped,
            kept_step=watcher.kept_step,
            training_samples=len(self.parts.training),
            validation_samples=len(self.parts.validation),
            holdout=self.holdout,
            test_part=self.test_part,
            checks=watcher.checks,
            pipeline=pipeline,
            before=before,
            audit=after,
            whole_test=self._whole_test(trained),
            warnings=as_findings(notes),
            data=self.data,
            settings=settings,
            command=command_line("train", options, recipe=options.recipe),
            rows=after.rows,
            rows_before=before.rows,
            gallery=after.gallery,
            model_folder=home,
            trained_model=trained,
        )

    def _epochs_between_checks(self) -> int:
        """A graded task's check attacks every image to the end, at a third of an epoch's cost."""
        is_dear = self.model.task.graded and not self.settings.patience
        return max(1, is_dear * self.settings.steps // self.feed.steps_per_epoch // _FEWEST_CHECKS)

    def _gets_right(self, clean: int) -> bool:
        """Whether the starting model gets so many of the held-out images right."""
        held_out = self.parts.validation
        is_known = held_out and not self.settings.resize  # or the images have margins
        return not is_known or gets_right(self.start, self.parts.held_out.images, held_out, clean)

    def _whole_test(self, trained: Model) -> WholeTest | None:
        if self.options.test_limit or self.test_limit >= len(self.parts.test.positions):
            return None
        every = {"eps": 0, "limit": None, "certify": False, "smooth": None}
        before, after = (self._audit(each, "clean", **every) for each in (self.start, trained))
        return WholeTest(
            samples=after.samples,
            clean_before=before.clean,
            clean=after.clean,
            metrics_before=before.metrics,
            metrics=after.metrics,
        )

    def _audit(self, model: Model, when: str, **changes: object) -> AuditReport:
        options = self.options
        asked = {"eps": options.eps, "limit": self.test_limit, **proofs_to_audit(self.settings)}
        return audit(
            model,
            self.parts.test,
            norm=self.settings.norm,
            seed=options.seed,
            skip_damaged=options.skip_damaged,
            no_images=options.no_images,
            distributed=self.ranks.size > 1,
            progress=lambda title, done, total: self.progress(f"Auditing {when}", done, total),
            **asked | changes,
            **dict(TaskOptions.of(options)),
        )


def _plan(
    model: ModelFacts,
    data: DataFacts,
    settings: TrainSettings,
    size: int,
    holdout: HoldoutFacts | None,
) -> Plan:
    return {
        "model": model.model_dump(exclude={"name"}),
        "data": [data.sha256, size, *([holdout.sha256] if holdout else [])],
        "holdout_by": holdout and holdout.column,
        **settings.model_dump(exclude=_FREE_ON_RESUME),
    }


def _findings(watcher: ModelWatcher, tally: Tally, settings: TrainSettings) -> list[Note]:
    notes = []
    if watcher.collapsed_at is not None:
        mend = "--recipe pgd with more --attack-steps, a smaller --eps or a lower --learning-rate"
        if settings.warm_start:
            mend = "--attack-steps 7, a smaller --eps or a lower --learning-rate"
        if settings.recipe in WITHOUT_EPS or not settings.eps:
            mend = "a lower --learning-rate"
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
