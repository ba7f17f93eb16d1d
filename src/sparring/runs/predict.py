"""`sparring.predict`."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from sparring.attacks.oracle import Meter, Oracle
from sparring.core.borrowing import borrowed, full_precision, kept_random_state
from sparring.core.errors import InputError, require
from sparring.core.model import Model, device_of
from sparring.data import Images
from sparring.data.images import ForeignLabelsError
from sparring.evaluation.survey import survey
from sparring.parallel.ranks import Ranks, joined
from sparring.report import PredictionReport, claim_folder, write_report
from sparring.report.prediction_schema import Answer, AnswerTally, PredictSettings
from sparring.report.schema import DataFacts, Finding
from sparring.report.text import counted
from sparring.runs.auditing import Progress
from sparring.runs.folders import agreed_folder, check_output
from sparring.runs.inputs import Location, ModelLike, ModelOptions, open_data
from sparring.runs.settings import spelt_out
from sparring.runs.summary import input_warnings, model_facts, package_versions
from sparring.runs.values import Numbers, Size
from sparring.tasks import classification

_CHUNK_VALUES = 2**22  # of the images decoded at once, unless --batch-size asks for more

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
    weights: Location | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Size | None = None,
    channels: int | None = None,
    classes: Location | Sequence[str] | None = None,
    limit: int | None = None,
    skip_damaged: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    distributed: bool = False,
    progress: Progress | None = None,
) -> PredictionReport:
    """The model's answer for each image, and its accuracy where the images have labels.

    The arguments are those of `sparring.audit`. The model, the data and the global random state
    are left as they were. Raises `InputError` for anything that the caller can mend.
    """
    settings = _checked(seed=seed, limit=limit, batch_size=batch_size)
    folder = None if out is None else Path(out).expanduser()
    check_output(folder, overwrite)
    options = ModelOptions(weights, mean, std, size, channels, classes, device)
    command = None
    if all(
        isinstance(each, str | PathLike) for each in (model, data, options.flags()["classes"] or "")
    ):
        flags = settings.model_dump(exclude_defaults=True) | options.flags()
        command = spelt_out("predict", model, data, flags | {"skip_damaged": skip_damaged})

    with ExitStack() as stack:
        ranks = stack.enter_context(joined(distributed))
        if folder is not None:
            folder = agreed_folder(folder, ranks, may_exist=overwrite)
        stack.enter_context(kept_random_state(settings.seed % 2**32))  # a Dataset may draw
        source = open_data(data)
        loaded = options.open(model, source, settings.seed)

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
            images = read(source)
        except ForeignLabelsError as error:
            source = source.without_labels(
                f"The labels were not used, so there is no accuracy. {error}"
            )
            images = read(source)
        fingerprint = images.fingerprint()
        if folder is not None:
            ranks.on_first(lambda: claim_folder(folder, overwrite=overwrite))

        stack.enter_context(borrowed(loaded))
        stack.enter_context(full_precision())
        meter = Meter(settings.batch_size)
        oddities = survey(loaded, meter).findings  # which also sets the meter's batch size
        chunk_size = max(settings.batch_size or 1, _images_in_a_chunk(loaded))
        mine = _answers(loaded, meter, images, ranks.share(images.indices), chunk_size, progress)
        rows, skipped = _gathered(list(mine), images.skipped, ranks)

        clean = sum(row.is_right for row in rows)
        unanswered = sum(row.prediction is None for row in rows)
        about_inputs = input_warnings(loaded, images, skipped, len(rows), clean)
        report = PredictionReport(
            samples=len(rows),
            clean=clean if source.labelled else None,
            unanswered=unanswered,
            classes=_tallies(rows, images),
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
        )
        if folder is not None:
            ranks.on_first(lambda: write_report(report, folder))
        return report


def _checked(**given: int | None) -> PredictSettings:
    try:
        settings = PredictSettings.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {problem['msg']}.") from None
    for flag, value in (("--limit", settings.limit), ("--batch-size", settings.batch_size)):
        require(value is None or 0 < value < 1e15, flag, value, "a number above 0")
    return settings


def _images_in_a_chunk(model: Model) -> int:
    return _CHUNK_VALUES // (model.preprocessing.channels * math.prod(model.preprocessing.size))


def _answers(
    model: Model,
    meter: Meter,
    images: Images,
    indices: Sequence[int],
    chunk_size: int,
    progress: Progress | None,
) -> Iterator[Answer]:
    oracle, names, before = Oracle(model.judge, meter), images.classes.names, meter.forward
    if progress and indices:
        meter.on_pass = lambda: progress("Predicting", meter.forward - before, len(indices))
    for start in range(0, len(indices), chunk_size):
        batch = images.batch(indices[start : start + chunk_size])
        if not len(batch):
            continue
        scores = oracle.scores(batch.x.to(device_of(model)))
        labels = [None] * len(batch) if batch.y is None else batch.y.tolist()
        predictions = classification.predict(scores).tolist()
        confidences = scores.softmax(1).amax(1).tolist()
        for index, image, label, prediction, confidence in zip(
            batch.index, batch.names, labels, predictions, confidences, strict=True
        ):
            is_finite = prediction >= 0
            yield Answer(
                index=index,
                image=image,
                label=label,
                label_name="" if label is None else names[label],
                prediction=prediction if is_finite else None,
                prediction_name=names[prediction] if is_finite else "",
                # Float32 has no more digits than these.
                confidence=round(confidence, 7) if is_finite else None,
            )


def _gathered(
    rows: list[Answer], skipped: dict[int, str], ranks: Ranks
) -> tuple[list[Answer], dict[int, str]]:
    """Every rank's answers in the data's order, and the damaged images that any rank met."""
    if ranks.size == 1:
        return rows, skipped
    mine = json.dumps([[asdict(row) for row in rows], list(skipped.items())])
    shares = [json.loads(text) for text in ranks.gather(mine)]
    rows = [Answer(**row) for answers, _ in shares for row in answers]
    skipped = {index: reason for _, damaged in shares for index, reason in damaged}
    return sorted(rows, key=lambda row: row.index), skipped


def _tallies(rows: Sequence[Answer], images: Images) -> list[AnswerTally]:
    predicted = Counter(row.prediction for row in rows if row.prediction is not None)
    samples = Counter(row.label for row in rows if row.label is not None)
    clean = Counter(row.label for row in rows if row.is_right)
    return [
        AnswerTally(
            label=label,
            name=images.classes.names[label],
            predicted=predicted[label],
            samples=samples[label] if images.source.labelled else None,
            clean=clean[label] if images.source.labelled else None,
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
