"""`sparring.patch`."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from sparring.commands.audit.chunks import Progress
from sparring.commands.folders import check_output, entered
from sparring.commands.identity import Identity
from sparring.commands.inputs import (
    DataOptions,
    Location,
    ModelLike,
    ModelOptions,
    chosen_from,
    open_beside,
    suited,
)
from sparring.commands.repeating import command_line
from sparring.commands.train.settings import names
from sparring.commands.values import Numbers, Size
from sparring.core.borrowing import borrowed, full_precision
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.data.labels.to_classes import find_class
from sparring.nets import Shielded
from sparring.patches.alarm import require_decoder
from sparring.patches.data import for_scoring, for_training
from sparring.patches.pixels import new_threat, read_drawing, saved_threat
from sparring.patches.report import PatchReport
from sparring.patches.session import PatchRun, roles
from sparring.patches.settings import checked_patch_settings
from sparring.report.names import CHECKPOINT, PATCH_FILES, REPORT_FILES
from sparring.tasks.built_in import task_of
from sparring.tasks.task import Task

_BY_TASK = ("target", "goal", "min_score", "loss", "confidence", "false_alarms", "locator")


def patch(
    model: ModelLike,
    data: object,
    area: Numbers | None = None,
    *,
    target: int | str | None = None,
    patch: Location | None = None,
    others: ModelLike | Sequence[ModelLike] = (),
    shape: str | None = None,
    mask: Location | None = None,
    rotate: float = 22.5,
    scale: float = 0.0,
    tilt: float = 0.0,
    region: Numbers | None = None,
    physical: bool = False,
    false_alarms: float | None = None,
    locator: ModelLike | None = None,
    goal: str | None = None,
    min_score: float | None = None,
    budget: int | None = None,
    loss: str | None = None,
    confidence: float | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    test_data: object = None,
    test_limit: int | None = None,
    weights: Location | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Size | None = None,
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
    print_cm: float = 10.0,
    no_images: bool = False,
    distributed: bool = False,
    progress: Progress | None = None,
    log: Callable[[str], None] | None = None,
) -> PatchReport:
    """Train one sticker for each `area` that fools the model anywhere, and score it on new images.

    With `patch`, that file is scored and nothing is trained. `others` are further models to fool
    at once. The keywords are the flags of `sparring patch`; the rest are as in `sparring.train`.
    `report.patches` holds each PNG by its file's name.

    The models, the data and the global random state are left as they were.
    """
    given = dict(locals())
    listed = names(others) if isinstance(others, str) else others
    further = list(listed) if isinstance(listed, Sequence) else [listed]
    settings = checked_patch_settings(given, 1 + len(further))
    folder = None if out is None else Path(out).expanduser()
    check_output(folder, overwrite, resume)
    if checkpoint_every and folder is None:
        raise InputError("--checkpoint-every needs the run folder. Name it with --out.")
    saved = None if patch is None else read_drawing(patch, "--patch")
    outline = None if mask is None else read_drawing(mask, "--mask")
    options, reading = chosen_from(ModelOptions, given), chosen_from(DataOptions, given)
    progress = progress or (lambda title, done, total: None)

    with ExitStack() as stack:
        writes = (*REPORT_FILES, *PATCH_FILES, CHECKPOINT)
        ranks, folder = stack.enter_context(entered(given, writes, settings.seed))
        source = reading.open(data, "test" if saved else "train")
        if saved and test_data is not None:
            source = reading.open_test(data, test_data)
        first = options.open(model, source, settings.seed)
        task_of(first).refuse_foreign(others=further, **{name: given[name] for name in _BY_TASK})
        source = suited(source, first)
        beside = {}
        if locator is not None:
            first, finder = _shielded(first, locator)
            beside = {"locator": finder}
            facts = {"locator": finder.name, "locator_sha256": finder.digest}
            settings = settings.model_copy(update=facts)
        if false_alarms is not None:
            require_decoder(first)
        models = [first, *(open_beside(first, other, source, "--others") for other in further)]

        started, drawing = time.monotonic(), saved or outline
        where = {"device": str(device_of(first)), "ranks": ranks.size}
        settings = settings.model_copy(update=where | {"source_sha256": drawing and drawing.sha256})
        for each in models:
            stack.enter_context(borrowed(each))
        stack.enter_context(full_precision())

        # A wrong target, or an area that cannot fit, is refused before the images are read.
        if target is not None and first.classes.named:
            find_class(target, first.classes, "--target")
        taken = first.preprocessing
        if saved:
            threats = [
                saved_threat(saved.png(), settings, each, taken)[0] for each in settings.area
            ]
            ready = for_scoring(first, source, settings, skip_damaged)
        else:
            threats = [new_threat(settings, each, taken, outline) for each in settings.area]
            both = (reading.open_test(data, test_data), test_data is not None)
            ready = for_training(first, source, both, settings, skip_damaged, ranks, progress)
        run = PatchRun(
            models=models,
            identity=Identity(dict(zip(roles(models), models, strict=True)) | beside, ready.test),
            target=None if target is None else find_class(target, ready.test.classes, "--target"),
            settings=settings,
            threats=threats,
            saved=saved,
            data=ready,
            ranks=ranks,
            folder=folder,
            command=command_line("patch", given),
            started=started,
            progress=progress,
        )
        say = log or (lambda line: None)
        return run.finished(resume) or run.carry_out(overwrite, resume, checkpoint_every, say)


def _shielded(model: Model, locator: ModelLike) -> tuple[Model, Model]:
    """The model behind the locator, and the locator."""
    finder = ModelOptions(device=str(device_of(model))).open(locator)
    if task_of(finder).labels != "boxes":
        raise InputError(
            f"--locator {finder.name} finds no boxes. Make one with "
            "`sparring train detector DATA --recipe locator --area 0.1`."
        )
    own = model.original and model.replaced(network=model.original, original=None)
    whole = model.replaced(
        network=Shielded(model.replaced(original=None), finder),
        original=own and Shielded(own, finder),
        mean=None,
        std=None,
        probabilities=False,
    )
    return whole, finder
