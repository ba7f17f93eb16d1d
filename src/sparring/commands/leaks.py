"""Noticing that a model is tested on images that it was trained on."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from sparring.commands.train.record import Training
from sparring.core.errors import InputError, Note
from sparring.core.model import Model
from sparring.data import Images
from sparring.data.overlap import Overlap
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


def own_training_data(origin: object, model: Model, images: Images, sha256: str) -> list[Finding]:
    """For a run that kept only a hash of all its training data: a warning if these are the same."""
    if model.trained_on or not isinstance(origin, str | PathLike):
        return []
    try:
        run = Training.model_validate_json((run_folder_of(origin) / REPORT).read_bytes())
    except (OSError, ValueError, RuntimeError):  # not a training run
        return []
    if run.data.available != len(images.source):
        return []
    if sha256 != run.data.sha256 and (run.settings.limit or len(images) < run.data.available):
        try:  # the run's hash is of its own sample
            sample = run.settings.model_dump(include={"limit", "seed"})
            sha256 = Images.for_model(
                model, images.source, **sample, skip_damaged=True
            ).fingerprint()
        except InputError:
            return []
    message = (
        f"The model was trained on {run.training_samples:,} of this data's "
        f"{counted(run.data.available, 'image')}, so the figures are too good. Audit it on others."
    )
    return [Finding(code=LEAK, message=message)] if sha256 == run.data.sha256 else []


def run_folder_of(origin: str | PathLike[str]) -> Path:
    path = weights_file(origin)
    return path.parent if path.name == WEIGHTS else path
