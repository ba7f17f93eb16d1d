"""The images that a patch is trained on, and the others that it is scored on."""

from dataclasses import dataclass
from functools import partial

from sparring.commands.audit.chunks import Progress
from sparring.commands.inputs import suited
from sparring.commands.leaks import fingerprint_and_leak
from sparring.commands.train.preparing import divided
from sparring.core.model import Model
from sparring.data import Images, Source
from sparring.data.images import damage_notes
from sparring.data.source import Note
from sparring.data.training_pool import Pool
from sparring.parallel.ranks import Ranks
from sparring.patches.record import PatchSettings
from sparring.report.schema import DataFacts
from sparring.report.text import counted
from sparring.training.feeding import Feed

_HELD_OUT = "test-data-held-out"
_TESTED = 1000  # images after a training, unless --test-limit says otherwise


@dataclass(frozen=True)
class PatchData:
    test: Images
    test_facts: DataFacts
    notes: list[Note]
    feed: Feed | None = None  # None where a saved patch is scored
    facts: DataFacts | None = None


def for_scoring(
    model: Model, source: Source, settings: PatchSettings, skip_damaged: bool
) -> PatchData:
    limit = min(filter(None, (settings.limit, settings.test_limit)), default=None)
    test = _images(model, settings.seed, skip_damaged, source, limit)
    return PatchData(test, _facts(test, test.fingerprint()), [])


def for_training(
    model: Model,
    source: Source,
    given: tuple[Source, bool],
    settings: PatchSettings,
    skip_damaged: bool,
    ranks: Ranks,
    progress: Progress,
) -> PatchData:
    """`source` is DATA's training split. `given`: the test data, and whether the user named it."""
    assert settings.batch_size is not None
    read = partial(_images, model, settings.seed, skip_damaged)
    images = read(source, settings.limit)
    pool = Pool(images, progress)
    parts = divided(model, pool, *given, settings.seed)
    notes = [note for note in images.notes if note[0] not in ("resized", "other-split")]
    # No weights are chosen here, so the part that would choose them is free.
    training, others = sorted(parts.training + parts.validation), suited(parts.test, model)
    if any(code == _HELD_OUT for code, _ in parts.notes):
        training, others = parts.training, source.only([*others.positions, *parts.validation])
        message = (
            f"The data has no test split, so {counted(len(others.positions), 'image')} were kept "
            "out of training to score the patch on. To train on all, name others with --test-data."
        )
        notes.append((_HELD_OUT, message))
    test = read(others, settings.test_limit or min(_TESTED, len(others.positions)))
    fingerprint, leak = fingerprint_and_leak(images, training, test)
    if leak is not None:
        notes.insert(0, leak)
    notes += damage_notes(images.skipped, "Left out of training")
    feed = Feed(pool, training, settings.batch_size, settings.seed, ranks=ranks)
    return PatchData(
        test, _facts(test, test.fingerprint()), notes, feed, _facts(images, fingerprint)
    )


def _images(model: Model, seed: int, skip: bool, source: Source, limit: int | None) -> Images:
    shape, classes, fits = model.preprocessing, model.classes, model.configured
    return Images(
        source, shape, classes, limit=limit, seed=seed, skip_damaged=skip, fit_arrays=fits
    )


def _facts(images: Images, sha256: str) -> DataFacts:
    source, skipped = images.source, len(images.skipped)
    return DataFacts(
        name=source.name,
        sha256=sha256,
        available=len(source),
        skipped=skipped,
        labelled=source.labelled,
    )
