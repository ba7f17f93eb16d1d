"""Several eps in one run, from the largest down.

An image that stands at one eps stands at every smaller one, so it pays for one failed search in
all. One that falls starts the next search from its example.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.evaluation.efforts import Effort
from sparring.evaluation.ledger import Ledger
from sparring.evaluation.race import Entrants
from sparring.evaluation.search import Search
from sparring.evaluation.smallest import Smallest
from sparring.evaluation.survey import Survey
from sparring.threats import Ball


class Found(NamedTuple):
    """For each image, at one eps."""

    fooled_as: Tensor  # -1 where it stands
    examples: Tensor
    broken_by: list[str]
    doubts: list[str]  # why a standing image is inconclusive; "" if it is robust


def sweep(
    entrants: Entrants,
    balls: Sequence[Ball],
    smallest: Smallest,
    effort: Effort,
    survey: Survey,
    ledger: Ledger,
    on_progress: Callable[[float], None],
) -> list[Found]:
    """What was found in each ball, given by ascending eps. `smallest` gives and takes examples."""
    count, label = len(entrants), entrants.goal.label
    results = [
        Found(torch.full_like(label, -1), torch.empty_like(entrants.x), [""] * count, [""] * count)
        for _ in balls
    ]

    def report(balls_done: int, share: float) -> None:
        on_progress((balls_done + share) / len(balls))

    found_by = ["smallest"] * count
    noticed: list[set[str]] = [set() for _ in range(count)]  # each counts once for an image
    open_images = torch.arange(count, device=label.device)
    for place in reversed(range(len(balls))):
        ball, done = balls[place], len(balls) - 1 - place
        if not len(open_images) or not ball.eps:
            break
        known = smallest.examples[open_images]
        search = Search(entrants.select(open_images), ball, known, survey, ledger)
        race = search.race
        inside = (smallest.distance[open_images.cpu()] <= ball.eps).nonzero()[:, 0]
        race.offer(None, inside.to(label.device), known[inside])
        search.run(effort, partial(report, done))

        fell = ~race.standing
        smallest.keep(open_images[fell], race.leader[fell])
        for row, image in enumerate(open_images.tolist()):
            found_by[image] = race.broken_by[row] or found_by[image]
            results[place].doubts[image] = search.doubts[row]
            noticed[image] |= search.noticed[row]
        for found in results[place:]:
            # An example here also settles a larger ball in which the search gave up.
            new = fell & (found.fooled_as[open_images] < 0)
            found.fooled_as[open_images[new]] = race.fooled_as[new]
            found.examples[open_images[new]] = race.leader[new]
            for image in open_images[new].tolist():
                found.broken_by[image], found.doubts[image] = found_by[image], ""
        doubted = torch.tensor([bool(doubt) for doubt in search.doubts], device=label.device)
        open_images = open_images[fell | doubted]

    for image in range(count):
        for code in noticed[image].union(found.doubts[image] for found in results) - {""}:
            ledger.add("finding", code, 1)
    return results
