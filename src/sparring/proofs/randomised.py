"""Randomised smoothing (Cohen, Rosenfeld and Kolter, arXiv 1902.02918).

The smoothed classifier gives the answer that the model gives most often under Gaussian noise. If
that answer has a chance of at least p > 1/2, no change shorter than sigma * ndtri(p) in L2 alters
it. That is a statement about the smoothed classifier, and not about the model.
"""

from collections.abc import Callable, Iterator

import torch
from scipy.special import betaincinv, ndtri
from torch import Tensor

from sparring.core import randomness

ABSTAINS = -1
_CHOOSING_DRAWS = 100  # they pick the answer, and so may not also count in its favour


def noisy(x: Tensor, sigma: float, keys: Tensor) -> Tensor:
    """A draw for each key. It is not clipped to [0, 1], as in the paper."""
    return x + sigma * randomness.normal(keys, x.shape[1:])


def least_chance(hits: int, draws: int, risk: float) -> float:
    """Clopper and Pearson's exact bound: the chance is lower in at most `risk` of all trials."""
    return float(betaincinv(hits, draws - hits + 1, risk)) if hits else 0.0


def radius_of(hits: int, draws: int, sigma: float, risk: float) -> float | None:
    """None where the draws do not show a majority."""
    chance = least_chance(hits, draws, risk)
    return sigma * float(ndtri(chance)) if chance > 0.5 else None


def smoothed_answers(
    classify: Callable[[Tensor], Tensor],
    x: Tensor,
    keys: Tensor,
    *,
    sigma: float,
    draws: int,
    risk: float,
    batch_size: int,
) -> list[tuple[int, float | None]]:
    """The smoothed classifier's answer for each image, and the radius in which it holds.

    `classify` gives each of N images a class, or -1 for none.
    """

    def answers(purpose: str, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Images' numbers and their draws' classes, in full batches that run across images."""
        own = randomness.derive(keys, purpose)
        for start in range(0, len(x) * count, batch_size):
            rows = torch.arange(start, min(start + batch_size, len(x) * count), device=x.device)
            images, draw = rows // count, rows % count
            yield images, classify(noisy(x[images], sigma, randomness.derive(own[images], draw)))

    first = torch.cat([seen for _, seen in answers("choosing", min(draws, _CHOOSING_DRAWS))])
    chosen, hits = first.view(len(x), -1).cpu().mode(1).values.to(x.device), torch.zeros_like(keys)
    for images, seen in answers("counting", draws):
        hits.index_add_(0, images, (seen == chosen[images]).long())
    radii = [radius_of(count, draws, sigma, risk) for count in hits.tolist()]
    return [
        (ABSTAINS, None) if answer < 0 or radius is None else (answer, radius)
        for answer, radius in zip(chosen.tolist(), radii, strict=True)
    ]
