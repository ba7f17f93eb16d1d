"""The images that a patch is trained on, and the others that it is scored on."""

from dataclasses import dataclass

from sparring.commands.facts import data_facts, training_notes
from sparring.commands.inputs import open_test_data, read_images, suited
from sparring.commands.leaks import fingerprint_and_leak
from sparring.commands.train.inputs import divided
from sparring.core.errors import InputError, Note
from sparring.core.model import Model
from sparring.data import Images, Source
from sparring.data.labels.to_classes import find_class
from sparring.data.training_pool import Pool
from sparring.options.shared import Progress
from sparring.parallel.ranks import Ranks
from sparring.patches.settings import PatchOptions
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


def for_scoring(model: Model, source: Source, options: PatchOptions) -> PatchData:
    limit = min(filter(None, (options.limit, options.test_limit)), default=None)
    test = read_images(model, source, options, limit)
    return PatchData(test, _facts(test, test.fingerprint()), [])


def for_training(
    model: Model,
    source: Source,
    options: PatchOptions,
    batch_size: int,
    ranks: Ranks,
    progress: Progress,
) -> PatchData:
    """`source` is DATA's training split."""
    given = open_test_data(options, options.test_data)
    images = read_images(model, source, options, options.limit)
    pool = Pool(images, progress)
    parts = divided(model, pool, given, options.test_data is not None, options.seed)
    notes = training_notes(images)
    # No weights are chosen here, so the part that would choose them is free.
    training, others = sorted(parts.training + parts.validation), suited(parts.test, model)
    if any(code == _HELD_OUT for code, _ in parts.notes):
        training, others = parts.training, source.only([*others.positions, *parts.validation])
        message = (
            f"The data has no test split, so {counted(len(others.positions), 'image')} were kept "
            "out of training to score the patch on. To train on all, name others with --test-data."
        )
        notes.append((_HELD_OUT, message))
    if options.on is not None and source.has_boxes:
        label = find_class(options.on, images.classes, "--on")
        if not (training := [each for each in training if images.shows(each, label)]):
            raise InputError(
                f"No training image of {source.name} has an object of the class "
                f"'{images.classes.names[label]}'. Give --on another, or use other images."
            )
    limit = options.test_limit or min(_TESTED, len(others.positions))
    test = read_images(model, others, options, limit)
    fingerprint, leak = fingerprint_and_leak(images, training, test)
    if leak is not None:
        notes.insert(0, leak)
    feed = Feed(pool, training, batch_size, options.seed, ranks=ranks)
    return PatchData(
        test, _facts(test, test.fingerprint()), notes, feed, _facts(images, fingerprint)
    )


def _facts(images: Images, sha256: str) -> DataFacts:
    return data_facts(images, sha256, available=len(images.source))
