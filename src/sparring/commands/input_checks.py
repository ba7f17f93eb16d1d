"""Whether the model's own answers bear out the way in which its images and labels are read."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc

from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.commands.identity import answered
from sparring.core.batch import Batch
from sparring.core.borrowing import borrowed, full_precision, kept_random_state
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.preprocessing import FitName
from sparring.data import Images, Source
from sparring.data.labels.options import Numbering
from sparring.data.labels.to_classes import match_labels

_MOST_IMAGES, _AT_ONCE = 256, 16
_MOST_VALUES = 2**22  # of the images that go through at once
_BOTH_FITS: tuple[FitName, ...] = ("stretch", "letterbox")
_TRIED_BOTH_WAYS = 48
_REFUTING = 4  # answers that only the present reading gets right, and more than the other does
_SURE = 0.9  # the share of right answers at which no other order is looked for
_PLAIN = 0.75  # the share that another order must get right, to overrule one that was given
_NUMBERINGS = [
    Numbering(shift, order) for order in (None, "sorted", "natural") for shift in (0, -1, 1)
]


class Answer(NamedTuple):
    """For one image, or one object."""

    label: int
    prediction: int


class MisreadLabelsError(InputError):
    def __init__(self, evidence: str, mend: str) -> None:
        super().__init__(f"The labels do not line up with the model's classes: {evidence}. {mend}")
        self.mend = mend  # which tells nothing of the images


def other_tasks(model: Model) -> str:
    return (
        f"These tasks fit its outputs: {', '.join((model.task.name, *model.other_tasks))}. Name "
        f"one, as in --task {model.task.name}, or pass a `sparring.Task` from Python."
    )


def check_labels(
    model: Model,
    source: Source,
    seed: int,
    meter: Meter,
    *,
    trained: bool = False,
    most: int | None = None,
) -> None:
    """Refuse labels that the model misses as they are read, and hits under another numbering.

    If it is `trained`, every order of the classes is tried. An untrained model may part easy
    classes well, in no order at all.
    """
    is_free = most is None and source.label_kind == "classes"  # no query is spent on a mere doubt
    with kept_random_state(seed % 2**32), borrowed(model):
        has_classes = source.labelled and not source.label_array
        if not has_classes or (images := _sample(model, source, seed, most)) is None:
            return
        others = _other_numberings(images, model)
        is_assumed = "assumed-class-order" in dict(images.notes)
        is_guessed = trained and (is_assumed or is_free)
        answers: list[Answer] = []
        for batch in _batches(images) if others or is_guessed else ():
            answers += _answers(model, batch, meter)
            others = {how: own for how, own in others.items() if not _is_refuted(answers, own)}
            is_guessed &= _right(answers) < _SURE * len(answers)
            if not (others or is_guessed):
                return
    readings = {
        how: [Answer(own[label], prediction) for label, prediction in answers]
        for how, own in others.items()
    }
    for how, other in sorted(readings.items(), key=lambda item: -_right(item[1])):
        gained, lost = _changes(answers, other)
        # Regions of one image are no independent draws: even random weights follow the light.
        is_enough = not source.masks or 2 * _right(other) > len(other)
        if gained > 3 * lost and is_enough and _beats_chance(other):
            raise MisreadLabelsError(
                f"it gets {_right(answers)} of {len(answers)} right as they are read, and "
                f"{_right(other)} when they are {how.described()}",
                how.mend(source.numbering),
            )
    if is_guessed and answers:
        gained, lost = _changes(answers, other := _reordered(answers))
        is_plain = is_assumed or _right(other) >= _PLAIN * len(other)
        if gained > max(3 * lost, len(answers) / 10) and is_plain and _beats_chance(other):
            raise MisreadLabelsError(
                f"it gets {_right(answers)} of {len(answers)} right in the order that was "
                f"{'assumed' if is_assumed else 'given'}, and {_right(other)} in another",
                "Name its classes in their order, with --classes FILE."
                + " Labels that are numbers must be its outputs' indices." * (not is_assumed),
            )


def refuse_encoder(model: Model, source: Source, seed: int, meter: Meter, most: int | None) -> None:
    """A few classes may be identities, if neighbours share them and no output does."""
    with kept_random_state(seed % 2**32), borrowed(model):
        if (images := _sample(model, source, seed, most)) is None:
            return
        labels, count = source.labels(images.indices), len(model.classes)
        if labels is None or len(labels.classes()) >= count:
            return
        outputs, y = torch.empty(0, count), torch.empty(0, dtype=torch.int64)
        for batch in _batches(images):
            assert batch.y is not None
            own = Oracle(model.judge, meter).scores(batch.x.to(device_of(model))).cpu()
            outputs, y = torch.cat([outputs, own.nan_to_num()]), torch.cat([y, batch.y])
            answers = list(map(Answer, y.tolist(), outputs.argmax(1).tolist()))
            if 2 * _right(answers) >= len(answers) or _beats_chance(answers):
                return
    cosines = F.normalize(outputs) @ F.normalize(outputs).T
    nearest = y[cosines.fill_diagonal_(-2).argmax(1)] if len(y) else y
    if len(y) and _beats_chance(list(map(Answer, y.tolist(), nearest.tolist()))):
        raise InputError(
            f"As a classifier {model.name} gets {_right(answers)} of {len(y)} right, though its "
            f"{count:,} outputs do group the images by their labels. {other_tasks(model)}"
        )


def _reordered(answers: list[Answer]) -> list[Answer]:
    """Each half, with its labels in the order that suits the other half best."""
    # Only the classes that occur take part, as the table of all would be their square.
    classes, seen = sorted({max(each, 0) for answer in answers for each in answer}), Counter[int]()
    place = {each: at for at, each in enumerate(classes)}
    hits = np.stack([np.eye(len(classes)) / 2] * 2)  # with no evidence, a class stays in its place
    halves = []
    for label, prediction in answers:
        seen[label] += 1
        halves.append(seen[label] % 2)
        hits[halves[-1], place[label], place[max(prediction, 0)]] += prediction >= 0
    orders = [linear_sum_assignment(each, maximize=True)[1] for each in hits]
    pairs = zip(halves, answers, strict=True)
    return [Answer(classes[orders[1 - half][place[label]]], own) for half, (label, own) in pairs]


def likelier_size(usual: Model, fitting: Model, source: Source, seed: int, meter: Meter) -> Model:
    """One network at its architecture's usual size and at the images' own: the one that is right.

    Where the answers do not tell, images are shrunk to the usual size, but never enlarged to it.
    """
    answers: list[list[Answer]] = []
    with kept_random_state(seed % 2**32), borrowed(usual), borrowed(fitting):
        for model in (usual, fitting):
            if (images := _sample(model, source, seed, 64)) is None:
                return usual
            batches = _batches(images) if source.labelled else ()
            answers.append([each for batch in batches for each in _answers(model, batch, meter)])
    gained, lost = _changes(*answers)
    if _chance_of(gained, gained + lost, 0.5) < 0.05:
        return fitting
    own, other = ("x".join(map(str, each.preprocessing.size)) for each in (fitting, usual))
    enlarges = math.prod(fitting.preprocessing.size) < math.prod(usual.preprocessing.size)
    if enlarges and (gained > lost or not source.labelled):
        raise InputError(
            f"The images are {own} and the model's configuration says {other}, but it takes "
            f"both. Give the size that it was trained at: --size {own} or --size {other}."
        )
    return usual


def likelier_fit(model: Model, source: Source, seed: int, meter: Meter, most: int | None) -> Model:
    """A detector that does not say how it is fed: stretched or letterboxed, as its boxes bear out.

    Without labels, the one with more confident boxes. Where both do as well, it is left unsaid.
    """
    ways = [model.replaced(preprocessing=model.preprocessing.fitted_by(fit)) for fit in _BOTH_FITS]
    merits: list[list[float]] = [[], []]
    with kept_random_state(seed % 2**32), borrowed(model):
        for way, own in zip(ways, merits, strict=True):
            images = _sample(way, source, seed, min(most or _TRIED_BOTH_WAYS, _TRIED_BOTH_WAYS))
            if images is None or not images.other_proportions:
                return model
            for batch in _batches(images):
                stats = way.task.stats(*answered(way, way.task, batch, meter))
                own += [each["found"] - each["false_boxes"] for each in stats]
    leads = np.subtract(merits[0], merits[1])
    differing = int(np.count_nonzero(leads))
    for way, wins in zip(ways, (int((leads > 0).sum()), int((leads < 0).sum())), strict=True):
        if _chance_of(wins, differing, 0.5) < 0.05:
            message = (
                f"The detector does not say how it is fed. It got --fit {way.preprocessing.fit}, "
                f"which was better on {wins} of the {differing} images where the two ways differed."
            )
            return way.replaced(notes=(*model.notes, ("fit-from-answers", message)))
    return model


def _sample(model: Model, source: Source, seed: int, most: int | None) -> Images | None:
    limit = min(most or _MOST_IMAGES, _MOST_IMAGES)
    try:
        return Images.for_model(model, source, limit=limit, seed=seed, skip_damaged=True)
    except InputError:  # the command meets it too, and knows what to make of it
        return None


def _batches(images: Images) -> Iterator[Batch]:
    """Each is spread over the whole sample, which may be sorted by class."""
    at_once = min(_AT_ONCE, math.ceil(_MOST_VALUES / math.prod(images.preprocessing.shape)))
    count = math.ceil(len(images) / at_once)
    return filter(len, (images.batch(images.indices[start::count]) for start in range(count)))


def _other_numberings(images: Images, model: Model) -> dict[Numbering, dict[int, int]]:
    """For each that fits the model and differs, from the class now meant to the one then meant."""
    source = images.source
    if (labels := source.labels(images.indices)) is None:
        return {}
    now = source.numbering
    present = match_labels(labels, model.classes, source.name, now).outputs
    found = {now: {own: own for own in present.values()}}
    for numbering in _NUMBERINGS:
        try:
            other = match_labels(labels, model.classes, source.name, numbering).outputs
        except InputError:
            continue
        if (table := {present[code]: other[code] for code in present}) not in found.values():
            found[numbering] = table
    del found[now]
    return found


def _answers(model: Model, batch: Batch, meter: Meter) -> list[Answer]:
    assert batch.y is not None
    task, device = model.task, device_of(model)
    with full_precision():
        outputs = Oracle(model.judge, meter).scores(batch.x.to(device))
    return [Answer(*each) for each in task.named_answers(outputs, task.goal(batch.y.to(device)))]


def _right(answers: list[Answer]) -> int:
    return sum(label == prediction for label, prediction in answers)


def _changes(before: list[Answer], after: list[Answer]) -> tuple[int, int]:
    """How many answers turn right, and how many wrong."""
    turns = Counter((_right([a]), _right([b])) for a, b in zip(before, after, strict=True))
    return turns[0, 1], turns[1, 0]


def _is_refuted(answers: list[Answer], table: dict[int, int]) -> bool:
    gained, lost = _changes(answers, [Answer(table[label], own) for label, own in answers])
    return lost >= max(_REFUTING, gained)


def _beats_chance(answers: list[Answer]) -> bool:
    """Against labels shuffled among the answers, so a model with one answer for all never does."""
    labels, predictions = (Counter(each) for each in zip(*answers, strict=True))
    count, right = len(answers), _right(answers)
    chance = sum(own * predictions[label] for label, own in labels.items()) / count**2
    return _chance_of(right, count, chance) < (0.005 if 2 * right >= count else 1e-6)


def _chance_of(successes: int, trials: int, share: float) -> float:
    """Of at least so many."""
    return float(bdtrc(successes - 1, trials, share)) if successes else 1.0
