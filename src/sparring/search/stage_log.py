"""What each stage of an audit tried, found and cost, and what it noticed."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparring.attacks.meter import Meter
from sparring.core.stats import Stats


class StageLog:
    """Counts under names such as "heats/forward". They add up over batches, resumes and ranks."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.counts = Stats()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Book the passes inside to `name`, except those of a stage within it."""

        def book(forward: int, backward: int) -> None:
            self.add(name, "forward", forward)
            self.add(name, "backward", backward)

        outer, self.meter.book = self.meter.book, book
        try:
            yield
        finally:
            self.meter.book = outer

    def add(self, name: str, what: str, count: int) -> None:
        if count:
            self.counts[f"{name}/{what}"] += count

    def keep_only_passes_since(self, before: Stats) -> None:
        """Forget what a search that is done again has found, but not what it cost."""
        spent = {k: n for k, n in self.counts.items() if k.endswith(("/forward", "/backward"))}
        self.counts = Stats({**before, **spent})

    def take(self) -> Stats:
        """The counts since the last call."""
        counts, self.counts = self.counts, Stats()
        return counts
