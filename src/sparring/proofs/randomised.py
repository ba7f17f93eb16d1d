"""Randomised smoothing (Cohen, Rosenfeld and Kolter, arXiv 1902.02918).

The smoothed classifier gives the answer that the model gives most often under Gaussian noise. If
that answer has a chance of at least p > 1/2, no change shorter than sigma * ndtri(p) in L2 alters
it. That is a statement about the smoothed classifier, and not about the model.
"""

from collections.abc import Callable

import torch
from scipy.special import betaincinv, ndtri
from torch import Tensor

from sparring.core import randomness

ABSTAINS = -1
_CHOOSING_DRAWS = 100  # they pick the answer, and so may not also count in its favour
_BLOCK_VALUES = 2**18  # of noise at once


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


def smoothed_answer(
    classify: Callable[[Tensor], Tensor],
    image: Tensor,
    key: Tensor,
    *,
    sigma: float,
    draws: int,
    risk: float,
) -> tuple[int, float | None]:
    """The smoothed classifier's answer for a C x H x W image, and the radius in which it holds.

    `classify` gives each of N images a class, or -1 for none.
    """

    def answers(purpose: str, count: int) -> Tensor:
        keys = randomness.derive(key, purpose, torch.arange(count, device=key.device))
        blocks = keys.split(max(8, _BLOCK_VALUES // image.numel()))
        return torch.cat([classify(noisy(image[None], sigma, block)) for block in blocks])

    answer = int((answers("choosing", min(draws, _CHOOSING_DRAWS)) + 1).bincount().argmax()) - 1
    if answer < 0:
        return ABSTAINS, None
    radius = radius_of(int((answers("counting", draws) == answer).sum()), draws, sigma, risk)
    return (ABSTAINS, None) if radius is None else (answer, radius)
