"""Keeping figures on a few images out of what sites send and what federated reports hold."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from sparring.federation.record import ClientResult, Round

C = TypeVar("C", bound=ClientResult)

FLOOR = 3  # images: the fewest that a report gives a figure on


def without_rare_classes(counts: Mapping[str, int], floor: int) -> dict[str, int]:
    """With the counts by class only if they are complete, and each is on `floor` images or more.

    All go or none, as those of one class are the total less those of the others.
    """
    by_class = {name for name in counts if name.startswith("class ")}
    sizes = [counts[name] for name in by_class if name.endswith("/samples")]
    is_safe = sum(sizes) == counts.get("samples") and min(sizes, default=0) >= floor
    return {name: count for name, count in counts.items() if is_safe or name not in by_class}


def sharing_a_row(sizes: Sequence[int]) -> list[int]:
    """The places of the clients under the floor, and of the next smallest if they need it.

    To drop their rows would hide nothing, as they are the pooled figures less the other rows.
    """
    places: list[int] = []
    total = 0
    for place in sorted(range(len(sizes)), key=sizes.__getitem__):
        if sizes[place] >= FLOOR and not 0 < total < FLOOR:
            break
        places.append(place)
        total += sizes[place]
    return sorted(places)


def rows_of(clients: Sequence[C]) -> list[C]:
    """A row for each client, and then the one that the smallest share."""
    places = set(sharing_a_row([each.samples for each in clients]))
    rows = [each for place, each in enumerate(clients) if place not in places]
    if places:
        rows.append(_merged([clients[place] for place in sorted(places)]))
    return rows


def without_rare_losses(rounds: Sequence[Round]) -> list[Round]:
    blank = {"loss": None}
    return [r.model_copy(update=blank) if (r.samples or 0) < FLOOR else r for r in rounds]


def pooled_mean(clients: Sequence[ClientResult], metric: str | None) -> float | None:
    """Over all images, of a metric or else of the loss. None if any client's is not finite."""
    means = [each.loss if metric is None else each.metrics.get(metric) for each in clients]
    sums = [m * each.samples for m, each in zip(means, clients, strict=True) if m is not None]
    return sum(sums) / sum(each.samples for each in clients) if len(sums) == len(clients) else None


def _merged(clients: Sequence[C]) -> C:
    first, names = clients[0], [each.id for each in clients]
    fields: dict[str, Any] = {
        "id": " + ".join(names if len(names) <= 3 else [names[0], f"{len(names) - 1:,} others"]),
        "members": names,
        "loss": pooled_mean(clients, None),
        "metrics": {name: pooled_mean(clients, name) for name in first.metrics},
    }
    for name, value in first:  # all the rest are counts
        if name not in fields and value is not None:
            column = [getattr(each, name) for each in clients]
            is_list = isinstance(value, list)
            fields[name] = list(map(sum, zip(*column, strict=True))) if is_list else sum(column)
    return first.model_copy(update=fields)
