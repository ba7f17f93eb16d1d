"""What each stage of an audit tried, found and cost, and what it noticed."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparring.attacks.oracle import Meter
from sparring.core.stats import Stats


class StageLog:
    """Counts under names such as "heats/forward". They add up over batches, resumes and ranks."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self.counts = Stats()
        self._stages: list[str] = []
        self._booked = (meter.forward, meter.backward)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Book the passes inside to `name`, except those of a stage within it."""
        self._book()
        self._stages.append(name)
        try:
            yield
        finally:
            self._book()
            self._stages.pop()

    def add(self, name: str, what: str, count: int) -> None:
        if count:
            self.counts[f"{name}/{what}"] += count

    def take(self) -> Stats:
        """The counts since the last call."""
        counts, self.counts = self.counts, Stats()
        return counts

    def _book(self) -> None:
        now = (self.meter.forward, self.meter.backward)
        if self._stages:
            self.add(self._stages[-1], "forward", now[0] - self._booked[0])
            self.add(self._stages[-1], "backward", now[1] - self._booked[1])
        self._booked = now
