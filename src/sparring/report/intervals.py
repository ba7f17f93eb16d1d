"""95% score intervals: Wilson's for a share, and Tango's for a difference of paired shares."""

import math

Z = 1.959963984540054  # the normal quantile that leaves 2.5% in each tail


def interval(count: float, total: int) -> tuple[float, float] | None:
    """The 95% Wilson interval around `count / total`, or None if there is nothing to count."""
    if total == 0:
        return None
    centre = count + Z**2 / 2
    reach = Z * math.sqrt(count * (total - count) / total + Z**2 / 4)
    low, high = (centre - reach) / (total + Z**2), (centre + reach) / (total + Z**2)
    return (0.0 if count == 0 else low, 1.0 if count == total else high)


def paired_interval(gained: int, lost: int, total: int) -> tuple[float, float]:
    """Tango's 95% interval around `(gained - lost) / total`, for `total` > 0 pairs.

    It holds each difference that a score test does not reject. Unlike the usual normal
    interval, it keeps a width when no pair disagrees, and stays within [-1, 1].
    """
    return -_upper_limit(lost, gained, total), _upper_limit(gained, lost, total)


def _upper_limit(gained: int, lost: int, total: int) -> float:
    inside, outside = (gained - lost) / total, 1.0
    for _ in range(60):
        middle = (inside + outside) / 2
        if _is_plausible(middle, gained, lost, total):
            inside = middle
        else:
            outside = middle
    return inside


def _is_plausible(difference: float, gained: int, lost: int, total: int) -> bool:
    # Given the difference, the likeliest chance of a loss is the larger root of a quadratic.
    a = 2 * total
    b = (2 * total - gained + lost) * difference - gained - lost
    c = -lost * difference * (1 - difference)
    loss_chance = (math.sqrt(max(b * b - 4 * a * c, 0.0)) - b) / (2 * a)
    variance = total * (2 * loss_chance + difference * (1 - difference))
    return (gained - lost - total * difference) ** 2 <= Z**2 * variance
