"""Wilson's interval for a share, Tango's for a difference of paired shares, and a metric's."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

FOLDS = 20  # of the images, from which a metric's standard error is found


def _quantile(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def interval(count: float, total: float, confidence: float = 0.95) -> tuple[float, float] | None:
    """Wilson's interval around `count / total`, or None if there is nothing to count."""
    if total == 0:
        return None
    z = _quantile(confidence)
    centre = count + z**2 / 2
    reach = z * math.sqrt(count * (total - count) / total + z**2 / 4)
    low, high = (centre - reach) / (total + z**2), (centre + reach) / (total + z**2)
    return (0.0 if count == 0 else low, 1.0 if count == total else high)


def metric_interval(
    value: float, error: float, images: float, is_share: bool, confidence: float = 0.95
) -> tuple[float, float]:
    """Student's. A share that is the same in every fold may yet differ on an unseen image."""
    from scipy.special import stdtrit

    if is_share and error < 1e-9 and 0 <= value <= 1:
        return interval(value * images, images, confidence) or (0.0, 1.0)
    reach = float(stdtrit(min(FOLDS, max(images, 2)) - 1, (1 + confidence) / 2)) * error
    if is_share and value >= 0:
        return max(value - reach, 0.0), min(value + reach, 1.0)
    return value - reach, value + reach


def clearly_behind(held: Sequence[int], sizes: Sequence[int], risk: float = 0.05) -> set[int]:
    """The places of those below the rest by Fisher's exact test, under Holm's correction.

    If all are alike, the chance that it names any is at most `risk`.
    """
    from scipy.stats import hypergeom

    chances = np.asarray(hypergeom.cdf(held, sum(sizes), sum(held), sizes))
    named = set()
    for rank, place in enumerate(chances.argsort().tolist()):
        if not chances[place] <= risk / (len(sizes) - rank):
            break
        named.add(place)
    return named


def paired_interval(
    gained: float, lost: float, total: float, confidence: float = 0.95
) -> tuple[float, float]:
    """Tango's interval around `(gained - lost) / total`, for `total` > 0 pairs.

    It holds each difference that a score test does not reject. Unlike the usual normal
    interval, it keeps a width when no pair disagrees, and stays within [-1, 1].
    """
    z = _quantile(confidence)
    return -_upper_limit(lost, gained, total, z), _upper_limit(gained, lost, total, z)


def _upper_limit(gained: float, lost: float, total: float, z: float) -> float:
    inside, outside = (gained - lost) / total, 1.0
    for _ in range(60):
        middle = (inside + outside) / 2
        if _is_plausible(middle, gained, lost, total, z):
            inside = middle
        else:
            outside = middle
    return inside


def _is_plausible(difference: float, gained: float, lost: float, total: float, z: float) -> bool:
    # Given the difference, the likeliest chance of a loss is the larger root of a quadratic.
    a = 2 * total
    b = (2 * total - gained + lost) * difference - gained - lost
    c = -lost * difference * (1 - difference)
    loss_chance = (math.sqrt(max(b * b - 4 * a * c, 0.0)) - b) / (2 * a)
    variance = total * (2 * loss_chance + difference * (1 - difference))
    return (gained - lost - total * difference) ** 2 <= z**2 * variance
