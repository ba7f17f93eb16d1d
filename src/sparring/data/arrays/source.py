"""Images that are the rows of one array, in memory or on disk."""

from collections.abc import Callable

import numpy as np

from sparring.core.errors import InputError
from sparring.data.labels.parsing import Labels
from sparring.data.limits import check_rows
from sparring.data.pixels import Pixels, as_array, channels_first
from sparring.data.source import Source


class ArraySource(Source):
    """`read_row` gives each row of an array of the shape `shape`."""

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        read_row: Callable[[int], object],
        labels: Labels | None,
    ) -> None:
        if not shape:
            raise InputError(f"{name} holds a single value. Give images as N x C x H x W.")
        check_rows(shape[0], name)
        # A view of a single byte, so that the layout is checked before any row is read.
        stand_in = np.broadcast_to(np.uint8(0), shape[1:])
        channels, height, width = channels_first(stand_in, name).shape
        super().__init__(name, shape[0], labels)
        self.shape = channels, height, width
        self._read_row = read_row

    def read(self, position: int) -> Pixels:
        return channels_first(as_array(self._read_row(position)), self.name)
