"""Named numbers that add up over batches, resumes, ranks, clients and groups."""

from collections.abc import Mapping
from typing import Any, Self


class Stats(dict[str, Any]):
    """Counts and sums under names such as "heats/forward". A histogram has a name for each bin.

    A name that is missing reads as 0. Rates are derived at the very end, as they do not add up.
    """

    def __missing__(self, name: str) -> int:
        return 0

    def add(self, other: Mapping[str, float], scope: str = "") -> Self:
        """In place, with `scope` and a slash before each of the other's names."""
        prefix = scope and f"{scope}/"
        for name, value in other.items():
            if value:
                self[prefix + name] += value
        return self

    def __add__(self, other: Mapping[str, float]) -> "Stats":
        return Stats(self).add(other)

    def within(self, scope: str) -> "Stats":
        """Those that were added under `scope`, by their own names."""
        prefix = f"{scope}/"
        return Stats({k.removeprefix(prefix): v for k, v in self.items() if k.startswith(prefix)})
