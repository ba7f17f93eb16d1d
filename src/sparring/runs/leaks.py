"""Noticing that a model is tested on images that it was trained on."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path

from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.data import Images
from sparring.data.source import DamagedImageError, Note
from sparring.federation.population import Holdings, Population
from sparring.report.folder import REPORT, WEIGHTS
from sparring.report.schema import Finding
from sparring.report.text import counted
from sparring.report.training_schema import Training

LEAK = "tested-on-training-data"


def fingerprint_and_leak(
    images: Images, trained_on: Iterable[int], test: Images
) -> tuple[str, Note | None]:
    """The fingerprint of `images`, and a note if some of `test` are copies of those trained on.

    The fingerprint reads every image anyway, so the copies are looked for in the same pass.
    """
    tested: list[int] = []
    test.fingerprint(lambda _, content: tested.append(hash(content)))
    unseen, positions = set(tested), set(trained_on)

    def on_read(position: int, content: bytes) -> None:
        if position in positions:
            unseen.discard(hash(content))

    fingerprint = images.fingerprint(on_read)
    count = sum(digest not in unseen for digest in tested)
    return fingerprint, _copies(count, len(tested)) if count else None


def own_training_data(origin: object, model: Model, images: Images, sha256: str) -> list[Finding]:
    """A warning if the weights come from a training run, and the images from its training data."""
    if not isinstance(origin, str | PathLike):
        return []
    try:
        run = Training.model_validate_json((run_folder_of(origin) / REPORT).read_bytes())
    except (OSError, ValueError, RuntimeError):  # not a training run
        return []
    if run.data.available != len(images.source):
        return []
    if sha256 != run.data.sha256 and (run.settings.limit or len(images) < run.data.available):
        try:  # the run's hash is of its own sample
            sha256 = Images(
                images.source,
                model.preprocessing,
                model.classes,
                limit=run.settings.limit,
                seed=run.settings.seed,
                skip_damaged=True,
                fit_arrays=True,
            ).fingerprint()
        except InputError:
            return []
    message = (
        f"The model was trained on {run.training_samples:,} of this data's "
        f"{counted(run.data.available, 'image')}, so the figures are too good. Audit it on others."
    )
    return [Finding(code=LEAK, message=message)] if sha256 == run.data.sha256 else []


def copies_among(population: Population) -> list[Note]:
    """A note if some of the clients' test images are copies of training images."""

    def digests(holdings: Holdings) -> Iterator[int]:
        for source, positions in holdings.values():
            for position in positions.tolist():
                with suppress(DamagedImageError):
                    yield hash(source.stored_bytes(position))

    tested = Counter(digests(population.test)) if population.training else Counter()
    total, count = tested.total(), sum(tested.pop(each, 0) for each in digests(population.training))
    return [_copies(count, total)] if count else []


def _copies(count: int, total: int) -> Note:
    message = (
        f"{count:,} of {counted(total, 'test image')} {'is' if count == 1 else 'are'} also "
        "among the training images, so the figures are too good."
    )
    return LEAK, message


def run_folder_of(origin: str | PathLike[str]) -> Path:
    path = Path(origin).expanduser()
    return path.parent if path.name == WEIGHTS else path
