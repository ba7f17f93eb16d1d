"""Figures from the summed confusion matrix, as torchmetrics' Jaccard index has them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

PIXELS = "pixels/"  # and then a true class and its answer, as in "pixels/3/4"

Confusion = dict[tuple[int, int], float]


def confusion_in(figures: Mapping[str, float]) -> Confusion:
    cells = ((name.split("/"), count) for name, count in figures.items() if name.startswith(PIXELS))
    return dict(sorted(((int(name[1]), int(name[2])), count) for name, count in cells if count))


def true_pixels(confusion: Confusion) -> Mapping[int, int]:
    totals = Counter[int]()
    for (truth, _), count in confusion.items():
        totals[truth] += int(count)
    return totals


def hits_and_alarms(confusion: Confusion) -> Iterator[tuple[float, float, float, float]]:
    """For each true class, as `informedness` takes them."""
    truths, total = true_pixels(confusion), sum(confusion.values())
    answers = true_pixels({(answer, truth): n for (truth, answer), n in confusion.items()})
    for label, own in truths.items():
        hits = confusion.get((label, label), 0)
        yield hits, own, answers[label] - hits, total - own


def ious(confusion: Confusion, classes: int, ignored: Collection[int] = ()) -> dict[int, float]:
    """Of each class that is in the truth, or else is answered and is not `ignored`."""
    unions, truths = Counter[int](), true_pixels(confusion)
    for pair, count in confusion.items():
        unions.update(dict.fromkeys(pair, int(count)))
    return {
        label: confusion.get((label, label), 0) / unions[label]
        for label in range(classes)
        if truths[label] or (unions[label] and label not in ignored)
    }
