"""Noticing that a model is tested on images that it was trained on."""

from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path

from pydantic import BaseModel

from sparring.commands.train.record import Training, TrainingData
from sparring.core.errors import InputError, Note
from sparring.core.model import Model
from sparring.data import Images
from sparring.data.overlap import Overlap
from sparring.loading import training_stated_in
from sparring.loading.file_kinds import weights_file
from sparring.report.gates import LEAK
from sparring.report.names import REPORT, WEIGHTS
from sparring.report.schema import Finding
from sparring.report.text import counted


def fingerprint_and_leak(
    images: Images, trained_on: Iterable[int], test: Images
) -> tuple[str, Note | None]:
    """The fingerprint of `images`, and a note if some of `test` are copies of those trained on.

    The fingerprint reads every image anyway, so the copies are looked for in the same pass.
    """
    overlap, positions = Overlap(), set(trained_on)
    test.fingerprint(overlap.add_test)

    def on_read(position: int, content: bytes) -> None:
        if position in positions:
            overlap.add_training(position, content)

    fingerprint = images.fingerprint(on_read)
    return fingerprint, next(iter(overlap.notes()), None)


class _Federated(BaseModel):
    """All that is needed here of a federated training's report."""

    training_data: TrainingData | None


def training_of(origin: object) -> Training | None:
    """The report of the training that wrote this folder, or these weights."""
    if not isinstance(origin, str | PathLike):
        return None
    try:
        return Training.model_validate_json((run_folder_of(origin) / REPORT).read_bytes())
    except (OSError, ValueError, RuntimeError):  # not a training run
        return None


def training_data_of(origin: object) -> TrainingData | None:
    """Of a training's folder, or of a file that was exported from one."""
    if run := training_of(origin):
        return TrainingData(
            **run.data.model_dump(include={"sha256", "available"}),
            **run.settings.model_dump(include={"limit", "seed"}),
            trained_on=run.training_samples,
            test_part=run.test_part.sha256 if run.test_part else None,
        )
    if isinstance(origin, str | PathLike):
        with suppress(OSError, ValueError, RuntimeError):  # another tool's file, or a URL
            if Path(origin).suffix.lower() == ".onnx":
                stated = training_stated_in(Path(origin).expanduser())
                return TrainingData.model_validate_json(stated)
            report = (run_folder_of(origin) / REPORT).read_bytes()
            return _Federated.model_validate_json(report).training_data
    return None


def own_training_data(origin: object, model: Model, images: Images, sha256: str) -> list[Finding]:
    """For a model with only a hash of all its training data: a warning if these are the same."""
    if model.trained_on or (data := training_data_of(origin)) is None:
        return []
    if data.available != len(images.source):
        return []
    if sha256 != data.sha256 and (data.limit or len(images) < data.available):
        try:  # the run's hash is of its own sample
            sha256 = Images.for_model(
                model, images.source, limit=data.limit, seed=data.seed, skip_damaged=True
            ).fingerprint()
        except InputError:
            return []
    message = (
        f"The model was trained on {data.trained_on:,} of this data's "
        f"{counted(data.available, 'image')}, so the figures are too good. Audit it on others"
        f"{', as with --test-part-of RUN' if data.test_part else ''}."
    )
    return [Finding(code=LEAK, message=message)] if sha256 == data.sha256 else []


def run_folder_of(origin: str | PathLike[str]) -> Path:
    path = weights_file(origin)
    return path.parent if path.name == WEIGHTS else path
