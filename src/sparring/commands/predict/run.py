"""`sparring.predict`."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from sparring.attacks.oracle import Meter
from sparring.commands.audit.chunks import Progress
from sparring.commands.audit.settings import validated
from sparring.commands.audit.summary import input_warnings, model_facts, package_versions
from sparring.commands.folders import check_output, entered, scratch_folder
from sparring.commands.inputs import (
    DataOptions,
    Location,
    ModelLike,
    ModelOptions,
    chosen_from,
    suited,
)
from sparring.commands.predict.predictor import Predictor
from sparring.commands.predict.record import Answer, AnswerTally, PredictSettings
from sparring.commands.predict.report import PredictionReport
from sparring.commands.repeating import command_line
from sparring.commands.values import Numbers, Size
from sparring.core.borrowing import borrowed, full_precision
from sparring.core.errors import InputError, require_counts
from sparring.core.model import device_of
from sparring.core.stats import Stats
from sparring.data import Images
from sparring.data.images import ForeignLabelsError
from sparring.report.base import write_report
from sparring.report.folder import claim_folder
from sparring.report.names import BOXES, PICTURE_FILES, REPORT_FILES
from sparring.report.schema import DataFacts, Finding
from sparring.report.text import counted
from sparring.search.diagnosis import diagnose
from sparring.tasks.built_in import task_of
from sparring.tasks.detection.goals import check_goal
from sparring.tasks.task import Task, metrics_of

# Of what an audit's first look at a model can find, the part that bears on plain answers.
_ODDITIES = {
    "random-model": "The model gives different answers to the same image. Each here is one draw.",
    "batch-dependent": (
        "The model's answer for an image depends on the others in its batch. "
        "Images were sent through it one at a time."
    ),
}


def predict(
    model: ModelLike,
    data: object,
    *,
    min_score: float | None = None,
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
    batch_size: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    save_pictures: bool = False,
    no_images: bool = False,
    distributed: bool = False,
    progress: Progress | None = None,
) -> PredictionReport:
    """The model's answer for each image, and its accuracy where the images have labels.

    A detector's are in `report.boxes`. The arguments are those of `sparring.audit`. The model,
    the data and the global random state are left as they were.
    """
    given = dict(locals())
    command = command_line("predict", given)
    counts = {"seed": seed, "limit": limit, "batch_size": batch_size}
    shown = {"min_score": min_score, "save_pictures": save_pictures, "no_images": no_images}
    settings = validated(PredictSettings, counts | shown)
    require_counts(**{"--limit": settings.limit, "--batch-size": settings.batch_size})
    check_goal(None, None, settings.min_score)
    if save_pictures and no_images:
        raise InputError("--save-pictures writes images and --no-images forbids them. Choose one.")
    folder = None if out is None else Path(out).expanduser()
    check_output(folder, overwrite)
    options, reading = chosen_from(ModelOptions, given), chosen_from(DataOptions, given)

    with ExitStack() as stack:
        writes = (*REPORT_FILES, BOXES, *(PICTURE_FILES if save_pictures else ()))
        ranks, folder = stack.enter_context(entered(given, writes, settings.seed))
        source = reading.open(data)
        loaded = options.open(model, source, settings.seed)
        task_of(loaded).refuse_foreign(**shown)
        source = suited(source, loaded)

        started = time.monotonic()
        read = partial(
            Images,
            preprocessing=loaded.preprocessing,
            classes=loaded.classes,
            limit=settings.limit,
            seed=settings.seed,
            skip_damaged=skip_damaged,
            fit_arrays=loaded.configured,
        )
        try:
            pictures = read(source)
        except ForeignLabelsError as error:
            source = source.without_labels(
                f"The labels were not used, so there is no accuracy. {error}"
            )
            pictures = read(suited(source, loaded))
        fingerprint = pictures.fingerprint()
        if folder is not None:
            ranks.on_first(lambda: claim_folder(folder, overwrite=overwrite))

        stack.enter_context(borrowed(loaded))
        stack.enter_context(full_precision())
        meter = Meter(settings.batch_size)
        drawings = scratch_folder(ranks) if save_pictures else None
        own = task_of(loaded.replaced(classes=pictures.classes)).aimed(None, None, min_score)
        oddities = diagnose(loaded, meter, attacks=False).findings
        predictor = Predictor(loaded, own, meter, pictures, not no_images, drawings)
        predictor.run(ranks.share(pictures.indices), settings.batch_size, progress)
        found = predictor.gathered(ranks)
        rows, skipped, stats = found.rows, found.skipped, Stats(found.stats)

        clean = sum(row.is_right for row in rows)
        unanswered = sum(row.prediction is None for row in rows)
        about_inputs = input_warnings(loaded, pictures, skipped, len(rows), clean)
        report = PredictionReport(
            samples=len(rows),
            task=own.name,
            metrics=metrics_of(own, stats) if source.labelled else {},
            clean=clean if any(row.label is not None for row in rows) else None,
            unanswered=unanswered,
            classes=_tallies(rows, own.mark_name),
            seconds=time.monotonic() - started,
            warnings=[
                *_model_warnings(oddities, unanswered),
                # Here nothing stands in for missing labels.
                *(warning for warning in about_inputs if warning.code != "no-labels"),
            ],
            model=model_facts(loaded),
            data=DataFacts(
                name=source.name,
                sha256=fingerprint,
                available=len(source.positions),
                skipped=len(skipped),
                labelled=source.labelled,
            ),
            settings=settings.model_copy(
                update={"device": str(device_of(loaded)), "ranks": ranks.size}
            ),
            command=command,
            versions=package_versions(),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            rows=rows,
            boxes=found.units,
            gallery=found.gallery,
            examples_folder=drawings,
            **own.sections(stats, None),
        )
        if folder is not None:
            ranks.on_first(lambda: write_report(report, folder))
        return report


def _tallies(rows: Sequence[Answer], name_of: Callable[[int], str]) -> list[AnswerTally]:
    predicted = Counter(row.prediction for row in rows if row.prediction is not None)
    samples = Counter(row.label for row in rows if row.label is not None)
    clean = Counter(row.label for row in rows if row.is_right)
    return [
        AnswerTally(
            label=label,
            name=name_of(label),
            predicted=predicted[label],
            samples=samples[label] if samples else None,
            clean=clean[label] if samples else None,
        )
        for label in sorted({*predicted, *samples})
    ]


def _model_warnings(oddities: Sequence[str], unanswered: int) -> Iterator[Finding]:
    if unanswered:
        message = (
            f"On {counted(unanswered, 'image')} the model returned NaN or infinity. "
            "Such an image has no prediction, and never counts as right."
        )
        yield Finding(code="non-finite-outputs", message=message)
    for code in oddities:
        if code in _ODDITIES:
            yield Finding(code=code, message=_ODDITIES[code])
