"""Telling clients apart without mistaking chance for a difference."""

from collections.abc import Sequence

from sparring.federation.record import ClientResult
from sparring.report.intervals import clearly_behind, interval


def by_evidence(clients: Sequence[ClientResult]) -> list[ClientResult]:
    """By the top of each one's interval, so a small client comes first only if it is far behind."""
    return sorted(clients, key=lambda each: (interval(each.standing, each.samples) or (0, 1))[1])


def clearly_worst(clients: Sequence[ClientResult]) -> list[str]:
    """Those that are further below the rest than chance explains."""
    held, sizes = [each.standing for each in clients], [each.samples for each in clients]
    named = {clients[place].id for place in clearly_behind(held, sizes)}
    return [each.id for each in by_evidence(clients) if each.id in named]


def spread_of(clients: Sequence[ClientResult]) -> float | None:
    """The standard deviation of the clients' true shares, by a one-way analysis of variance."""
    count, total = len(clients), sum(each.samples for each in clients)
    if count < 2 or total == count:
        return None
    share = sum(each.standing for each in clients) / total
    between = sum(c.samples * (c.standing / c.samples - share) ** 2 for c in clients) / (count - 1)
    within = sum(c.standing * (1 - c.standing / c.samples) for c in clients) / (total - count)
    usual_size = (total - sum(each.samples**2 for each in clients) / total) / (count - 1)
    return float(max(0, (between - within) / usual_size) ** 0.5)
