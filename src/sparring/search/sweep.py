"""Several eps in one run, from the largest down.

An image that stands at one eps stands at every smaller one, so it pays for one failed search in
all. One that falls starts the next search from its example. A proof, too, holds in every smaller
ball; an image that has none gets another try at each.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sparring.core.rows import Rows
from sparring.search.efforts import AFTER_COUNTING
from sparring.search.problem import Found, Problem
from sparring.search.proving import Proofs
from sparring.search.self_checks import CheckedSearch
from sparring.search.smallest import Smallest


def sweep(
    problem: Problem,
    results: Sequence[Found],
    smallest: Smallest,
    proofs: Proofs | None,
    on_progress: Callable[[float], None],
) -> None:
    """Add to what is known of each ball. `smallest` gives and takes examples."""
    originals, right, balls, effort, diagnosis, stage_log = problem
    goal = originals.goal
    instead = AFTER_COUNTING if goal.is_count else effort.ranked_rounds * goal.is_ranked
    count = len(originals)
    phases = 1 if proofs is None else 2  # for each ball: the search, and then the dear proofs

    def report(phases_done: int, share: float) -> None:
        on_progress((phases_done + share) / (phases * len(balls)))

    found_by = np.full(count, "smallest", object)
    noticed: list[set[str]] = [set() for _ in range(count)]  # each counts once for an image

    def attack(place: int, images: Rows, on_round: Callable[[float], None]) -> Rows:
        """Search a ball, and return the images that are still open in the next."""
        ball, known = balls[place], smallest.examples[images]
        inside = np.flatnonzero(smallest.distance[images] <= ball.eps)
        # An image with no example starts from its worst point, which is itself in a decided task.
        unknown = np.flatnonzero(smallest.distance[images] == np.inf)
        known[unknown] = results[place].examples[images[unknown]]
        checked = CheckedSearch(originals.select(images), ball, known, diagnosis, stage_log)
        search = checked.search
        search.offer(None, inside, known[inside])
        if proofs is None:
            checked.run(effort, on_round, instead=instead)
        else:
            proofs.relieve(search, images, tighten=False)
            checked.run(effort, on_round, partial(proofs.relieve, search, images, tighten=True))

        fell, credited = np.flatnonzero(search.broken), search.broken_by.astype(bool)
        smallest.keep(images[fell], search.best_point[fell])
        found_by[images[credited]] = search.broken_by[credited]
        doubted = checked.doubts.astype(bool)
        results[place].doubts[images[doubted]] = checked.doubts[doubted]
        for image, codes in zip(images, checked.noticed, strict=True):
            noticed[image] |= codes
        for found in results[place:]:
            # An example here also settles a larger ball in which the search gave up.
            rows = fell[found.fooled_as[images[fell]] < 0]
            new = images[rows]
            found.fooled_as[new], found.doubts[new] = search.fooled_as[rows], ""
            found.examples[new], found.outputs[new] = search.best_point[rows], search.judged[rows]
            found.broken_by[new] = found_by[new]
        return images[np.flatnonzero(search.broken | doubted)]

    open_images = np.flatnonzero(right)
    for place in reversed(range(len(balls))):
        ball, found, done = balls[place], results[place], phases * (len(balls) - 1 - place)
        if not ball.eps:
            found.proved[:] = proofs is not None  # the ball holds only the image, which is right
            break
        if proofs is not None:
            proofs.begin(ball)
        known = found.fooled_as[open_images] >= 0
        if not known.all():
            left = attack(place, open_images[~known], partial(report, done))
            open_images = np.union1d(open_images[known], left)
        if proofs is not None:
            proofs.check(ball, found.fooled_as >= 0, found.outputs)
            proofs.finish(ball, found.fooled_as < 0, partial(report, done + 1))
            found.proved[:], cut_short = stage_log.meter.read(proofs.proved, proofs.cut_short)
            open_images = open_images[~found.proved[open_images]]
            found.doubts[found.proved] = ""
            for image in np.flatnonzero(cut_short & ~found.proved & (found.fooled_as < 0)):
                noticed[image].add("proofs-cut-short")

    for image in np.flatnonzero(right):
        doubts = (found.doubts[image] for found in results if found.fooled_as[image] < 0)
        for code in noticed[image].union(doubts) - {""}:
            stage_log.add("finding", code, 1)
