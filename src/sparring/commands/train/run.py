"""`sparring.train`."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from sparring.commands.audit.chunks import Progress
from sparring.commands.folders import check_output, entered, scratch_folder
from sparring.commands.inputs import (
    HUBS,
    DataOptions,
    Location,
    ModelLike,
    ModelOptions,
    chosen_from,
    suited,
)
from sparring.commands.leaks import fingerprint_and_leak
from sparring.commands.repeating import command_line
from sparring.commands.train.announcing import require_tensorboard
from sparring.commands.train.pasting import Pasted
from sparring.commands.train.pipelining import Pipelining
from sparring.commands.train.preparing import (
    affordable_images,
    divided,
    fitted_head,
    refuse_frozen_head,
    usual_learning_rate,
    with_margins,
)
from sparring.commands.train.report import TrainReport
from sparring.commands.train.session import TrainingRun
from sparring.commands.train.settings import checked_train_settings, names
from sparring.commands.values import Duration, Numbers, Size
from sparring.core.model import device_of
from sparring.data import Images
from sparring.data.training_pool import Pool
from sparring.loading import trainable_copy
from sparring.report.gates import LEAK
from sparring.report.names import CHECKPOINT, MODEL_FILES, REPORT_FILES
from sparring.report.schema import DataFacts
from sparring.tasks.built_in import task_of
from sparring.tasks.task import Task
from sparring.training.choosing import RecipeLike
from sparring.training.feeding import Feed
from sparring.training.losses import require_own_loss
from sparring.training.options import check_options, planned_steps, usual_augmentation
from sparring.training.recipe import freeze as freeze_weights
from sparring.training.updating import StepOptions


def train(
    model: ModelLike,
    data: object,
    eps: Numbers | None = None,
    *,
    recipe: RecipeLike = "pgd",
    norm: str = "linf",
    area: float | None = None,
    smooth: float | None = None,
    certify: bool = False,
    epochs: int | None = None,
    steps: int | None = None,
    attack_steps: int | None = None,
    clean_share: float | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    augment: str | Sequence[str] | None = None,
    average: bool = True,
    freeze: str | Sequence[str] = (),
    new_head: bool = False,
    accumulate: int = 1,
    clip: float | None = None,
    precision: str = "fp32",
    compile: bool = False,
    pipeline: bool = False,
    sync_every: int | None = None,
    stage_steps: Numbers | None = None,
    stage_timeout: Duration | None = None,
    patience: int | None = None,
    test_data: object = None,
    test_limit: int | None = None,
    weights: Location | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Size | None = None,
    resize: int | None = None,
    channels: int | None = None,
    classes: Location | Sequence[str] | None = None,
    task: str | Task | None = None,
    fit: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    labels: Location | None = None,
    no_labels: bool = False,
    label_shift: int = 0,
    class_order: str | None = None,
    limit: int | None = None,
    skip_damaged: bool = False,
    seed: int = 0,
    device: str | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    checkpoint_every: int | None = None,
    tensorboard: bool = False,
    no_images: bool = False,
    distributed: bool = False,
    progress: Progress | None = None,
    log: Callable[[str], None] | None = None,
) -> TrainReport:
    """Train a copy of the model, keep its best weights, and audit them on the test data.

    `recipe` is a built-in one's name, or a function from the model to a `training.Recipe`. The
    keywords are the flags of `sparring train`; the rest are as in `sparring.audit`. `log` is called
    with a line for each epoch. The trained model is `report.trained_model`, and the folder that
    `report.save` or `out` writes is a MODEL.
    """
    given = dict(locals())
    started = time.monotonic()
    chosen = [name for name in names(augment) if name != "none"]
    step_options = StepOptions(accumulate, clip, precision, compile)
    check_options(step_options, chosen, **{name: given[name] for name in _COUNTS})
    listed = {"augment": chosen, "freeze": names(freeze)}
    settings = checked_train_settings(
        recipe,
        eps,
        norm,
        **{name: given[name] for name in _SETTINGS},
        **listed,
        batch_size=batch_size or 1,
    )
    pipelining = Pipelining.checked(settings, pipeline, sync_every, stage_steps, stage_timeout)
    folder = None if out is None else Path(out).expanduser()
    check_output(folder, overwrite, resume)
    if tensorboard:
        require_tensorboard()
    options, reading = chosen_from(ModelOptions, given), chosen_from(DataOptions, given)
    progress = progress or (lambda title, done, total: None)

    with ExitStack() as stack:
        writes = (*REPORT_FILES, *MODEL_FILES, CHECKPOINT)
        ranks, folder = stack.enter_context(entered(given, writes, seed))
        if pipelining:
            pipelining.check_ranks(ranks.size)
        source = reading.open(data, "train")
        if settings.recipe == "locator":
            scenes = reading.open_test(data, test_data)
            test_data = Pasted(scenes, "test", settings.area, seed)
            data = source = Pasted(source, "train", settings.area, seed)
        trainee = trainable_copy(options.open(model, source, seed))
        kind = task_of(trainee)
        kind.refuse_foreign(**dict(settings) | {"new_head": new_head})
        require_own_loss(trainee, recipe)
        source = suited(source, trainee, needs_labels=True)
        trainee, head, notes = fitted_head(trainee, source, forced=new_head, seed=seed)
        freeze_weights({"": trainee.network}, settings.freeze)
        refuse_frozen_head(trainee, head)
        trainee, uncropped = with_margins(trainee, source, resize)

        read = partial(Images, seed=seed, skip_damaged=skip_damaged, fit_arrays=trainee.configured)
        pictures = read(source, uncropped, trainee.classes, limit=limit)
        trainee = trainee.replaced(classes=pictures.classes)
        pool = Pool(pictures, progress, trainee.preprocessing.size if resize else None)
        parts = divided(
            trainee, pool, reading.open_test(data, test_data), test_data is not None, seed
        )
        learnt = trainee.trained_on | pictures.digests(parts.training)
        test_limit = test_limit or min(affordable_images(trainee), len(parts.test.positions))
        # Bad test data is refused now, not after the training.
        tested = read(
            suited(parts.test, trainee), trainee.preprocessing, trainee.classes, limit=test_limit
        )
        fingerprint, leak = fingerprint_and_leak(pictures, parts.training, tested)
        notes += parts.notes
        if leak is not None:
            notes = [leak, *(note for note in notes if note[0] != LEAK)]

        feed = Feed(
            pool, parts.training, batch_size or kind.batch_size, seed, settings.augment, ranks
        )
        steps = planned_steps(feed, epochs, steps)
        feed.augment = (
            chosen
            if augment is not None
            else usual_augmentation(feed, steps)
            if kind.augment is None
            else kind.augment
        )
        if learning_rate is None and isinstance(recipe, str):
            is_trained = weights is not None or (isinstance(model, str) and model.startswith(HUBS))
            learning_rate = usual_learning_rate(trainee, pool, pretrained=is_trained)
        settled = {"steps": steps, "augment": list(feed.augment), "learning_rate": learning_rate}
        where = {
            "new_head": head is not None,
            "device": str(device_of(trainee)),
            "ranks": ranks.size,
        }

        run = TrainingRun(
            model=trainee,
            learnt=learnt,
            head=head,
            recipe=recipe,
            settings=settings.model_copy(update=settled | where | {"batch_size": feed.batch_size}),
            pipelining=pipelining,
            feed=feed,
            parts=parts,
            data=DataFacts(
                name=source.name,
                sha256=fingerprint,
                available=len(source),
                skipped=len(pictures.skipped),
            ),
            notes=notes,
            auditing={"limit": test_limit, "skip_damaged": skip_damaged, "no_images": no_images},
            folder=folder or scratch_folder(ranks),
            is_scratch=folder is None,
            command=command_line("train", given, recipe=recipe),
            started=started,
            progress=progress,
        )
        return run.finished(resume) or run.carry_out(
            overwrite=overwrite,
            resume=resume,
            checkpoint_every=checkpoint_every,
            tensorboard=tensorboard,
            log=log or (lambda line: None),
        )


_COUNTS = (
    *("epochs", "steps", "attack_steps", "batch_size", "patience"),
    *("limit", "test_limit", "checkpoint_every", "resize"),
)
_SETTINGS = (
    *("attack_steps", "clean_share", "learning_rate", "average", "accumulate"),
    *("clip", "precision", "compile", "patience", "limit", "seed", "resize", "area"),
    *("smooth", "certify"),
)
