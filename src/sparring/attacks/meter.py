"""What a model's passes have cost so far, and the limits on spending more."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.errors import is_out_of_memory

Book = Callable[[int, int], None]  # is told of forward and backward passes

CALLS_PER_READ = 4


class OutOfTime(Exception):
    """The meter's deadline has passed."""


@dataclass
class Meter:
    batch_size: int | None = None  # halved whenever memory runs out
    deadline: float = math.inf  # on `time.monotonic`
    forward: int = 0
    backward: int = 0
    on_pass: Callable[[], None] | None = None
    book: Book | None = None
    # For a device on which a call costs the same for few rows as for many, and a read stalls it:
    # batches have few shapes, and results are read only now and then.
    asynchronous: bool = False
    most_rows: int | None = None  # that a search may hold at once
    calls: int = 0
    _next_read: int = 0  # in calls

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def require_time(self) -> None:
        if self.is_late:
            raise OutOfTime

    @contextmanager
    def without_deadline(self) -> Iterator[None]:
        deadline, self.deadline = self.deadline, math.inf
        try:
            yield
        finally:
            self.deadline = deadline

    def count_forward(self, images: int) -> None:
        """Passes that went through no oracle."""
        self.forward += images
        if self.book:
            self.book(images, 0)

    def padded(self, rows: int) -> int:
        """The size of the call that holds so many rows: the batch size, halved as far as may be."""
        if not (self.asynchronous and self.batch_size and rows):
            return rows
        size = self.batch_size
        while size > 1 and math.ceil(size / 2) >= rows:
            size = math.ceil(size / 2)
        return size

    def may_read(self) -> bool:
        """Whether a read that could wait is due."""
        return not self.asynchronous or self.calls >= self._next_read

    def read(self, *tensors: Tensor) -> list[NDArray[Any]]:
        """Bring tensors to the host in one transfer. Whole numbers must be below 2^24."""
        self._next_read = max(self._next_read, self.calls) + CALLS_PER_READ
        flat = torch.cat([each.flatten().float() for each in tensors]).cpu().numpy()
        parts = np.split(flat, np.cumsum([each.numel() for each in tensors[:-1]], dtype=int))
        return [
            part.reshape(each.shape).astype(_KINDS.get(each.dtype, np.float32))
            for part, each in zip(parts, tensors, strict=True)
        ]

    def shrinks_for(self, error: Exception, rows: int) -> bool:
        """Halve the batch size if a call of so many rows ran out of memory, and can be smaller."""
        if shrinks := rows > 1 and is_out_of_memory(error):
            self.batch_size = rows // 2
        return shrinks


_KINDS = {torch.bool: np.bool_, torch.int64: np.int64}
