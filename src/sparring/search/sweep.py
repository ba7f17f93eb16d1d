"""Several eps in one run, from the largest down.

An image that stands at one eps stands at every smaller one, so it pays for one failed search in
all. One that falls starts the next search from its example. A proof, too, holds in every smaller
ball; an image that has none gets another try at each.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from sparring.search.aims import Originals
from sparring.search.diagnosis import Diagnosis
from sparring.search.efforts import Effort
from sparring.search.found import Found
from sparring.search.proving import Proofs
from sparring.search.self_checks import CheckedSearch
from sparring.search.smallest import Smallest
from sparring.search.stage_log import StageLog
from sparring.threats import Ball


def sweep(
    originals: Originals,
    right: Tensor,
    balls: Sequence[Ball],
    results: Sequence[Found],
    smallest: Smallest,
    proofs: Proofs | None,
    effort: Effort,
    diagnosis: Diagnosis,
    stage_log: StageLog,
    on_progress: Callable[[float], None],
) -> None:
    """Add to what is known of each ball, by ascending eps, for the images in the mask `right`.

    `smallest` gives and takes examples.
    """
    count, device = len(originals), originals.x.device
    phases = 1 if proofs is None else 2  # for each ball: the search, and then the dear proofs

    def report(phases_done: int, share: float) -> None:
        on_progress((phases_done + share) / (phases * len(balls)))

    found_by = ["smallest"] * count
    noticed: list[set[str]] = [set() for _ in range(count)]  # each counts once for an image

    def attack(place: int, images: Tensor, on_round: Callable[[float], None]) -> Tensor:
        """Search a ball, and return the images that are still open in the next."""
        ball, known = balls[place], smallest.examples[images]
        checked = CheckedSearch(originals.select(images), ball, known, diagnosis, stage_log)
        search = checked.search
        inside = (smallest.distance[images.cpu()] <= ball.eps).nonzero()[:, 0]
        search.offer(None, inside.to(device), known[inside])
        if proofs is None:
            checked.run(effort, on_round)
        else:
            proofs.relieve(search, images, tighten=False)
            checked.run(effort, on_round, partial(proofs.relieve, search, images, tighten=True))

        fell = search.broken
        smallest.keep(images[fell], search.best_point[fell])
        for row, image in enumerate(images.tolist()):
            found_by[image] = search.broken_by[row] or found_by[image]
            results[place].doubts[image] = results[place].doubts[image] or checked.doubts[row]
            noticed[image] |= checked.noticed[row]
        for found in results[place:]:
            # An example here also settles a larger ball in which the search gave up.
            new = fell & (found.fooled_as[images] < 0)
            found.fooled_as[images[new]] = search.fooled_as[new]
            found.examples[images[new]] = search.best_point[new]
            found.outputs[images[new]] = search.judged[new]
            for image in images[new].tolist():
                found.broken_by[image], found.doubts[image] = found_by[image], ""
        doubted = torch.tensor([bool(doubt) for doubt in checked.doubts], device=device)
        return images[fell | doubted]

    open_images = right.nonzero()[:, 0]
    for place in reversed(range(len(balls))):
        ball, found, done = balls[place], results[place], phases * (len(balls) - 1 - place)
        if not ball.eps:
            if proofs is not None:  # the ball holds only the image, which is classified rightly
                found.proved.fill_(True)
            break
        if proofs is not None:
            proofs.begin(ball)
        known = found.fooled_as[open_images] >= 0
        if not known.all():
            left = attack(place, open_images[~known], partial(report, done))
            open_images = torch.cat([open_images[known], left]).sort().values
        if proofs is not None:
            proofs.check(ball, found.fooled_as)
            proofs.finish(ball, found.fooled_as < 0, partial(report, done + 1))
            found.proved.copy_(proofs.proved)
            open_images = open_images[~found.proved[open_images]]
            for image in found.proved.nonzero()[:, 0].tolist():
                found.doubts[image] = ""
            for image in (proofs.cut_short & ~found.proved & (found.fooled_as < 0)).nonzero():
                noticed[int(image)].add("proofs-cut-short")

    for image in right.nonzero()[:, 0].tolist():
        doubts = (found.doubts[image] for found in results if found.fooled_as[image] < 0)
        for code in noticed[image].union(doubts) - {""}:
            stage_log.add("finding", code, 1)
