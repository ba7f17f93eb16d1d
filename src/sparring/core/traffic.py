"""What a service is sent beyond the images that it is asked about: retries, and blanks."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sparring.core.errors import RunError

_LOCK = threading.Lock()


@dataclass
class Traffic:
    """In images. It stays as it is for a model that runs here."""

    wasted: int = 0  # blank, or in a request that gave no answer
    fixed_rows: int = 1  # that each request is filled up to
    _left: float = math.inf
    _reserve: float = 0

    @contextmanager
    def request(self, images: int) -> Iterator[None]:
        """Around one try, which raises unless it has an answer for each of the images."""
        with _LOCK:
            if (carried := max(images, self.fixed_rows)) > self._left:
                raise RunError(
                    "Failed requests, or the blanks that fill a fixed batch, have used up "
                    "--queries. Resume once the service is well, or start again with more."
                )
            self._left -= carried
            self.wasted += carried
        yield
        with _LOCK:
            self.wasted -= images

    @contextmanager
    def capped(self, most: float, reserve: int) -> Iterator[None]:
        """`reserve` is for the checks that follow the attacks."""
        self._left, self._reserve = most, min(reserve, most / 2)
        try:
            yield
        finally:
            self._left = math.inf

    def share(self, attacks: int) -> Callable[[], bool]:
        """For the first of so many attacks: whether waste has used up its part of the cap."""
        floor = self._left - (self._left - self._reserve) / attacks
        return lambda: self.wasted > 0 and self._left < floor  # never with no cap
