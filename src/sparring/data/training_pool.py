"""Images for training, which come round again and again."""

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from sparring.core import randomness
from sparring.core.errors import InputError
from sparring.data.boxes.checks import cropped
from sparring.data.datasets import DatasetSource
from sparring.data.images import Images

_MOST_BYTES = 2**30  # kept in memory by each rank; more is read again in every epoch
_CHUNK_VALUES = 2**22


class Pool:
    """Keeps the fitted images in memory where they fit, and otherwise reads a batch ahead.

    With a `window`, a height and a width, it hands out only that much of each image.
    """

    def __init__(
        self,
        images: Images,
        progress: Callable[[str, float, int], None],
        window: tuple[int, int] | None = None,
    ) -> None:
        self.images, self._window = images, window
        self._kept: tuple[Tensor, Tensor, Tensor] | None = None  # x, y, and each position's row
        self._expected: dict[tuple[int, ...], Future[tuple[Tensor, Tensor]]] = {}
        self._reader: ThreadPoolExecutor | None = None
        # A Dataset may draw a new augmentation each time, from the generators that the step seeds.
        if not isinstance(images.source, DatasetSource):
            self._kept = self._load(progress)
            self._reader = None if self._kept else ThreadPoolExecutor(1)
        self.positions = [index for index in images.indices if index not in images.skipped]

    @property
    def reads_ahead(self) -> bool:
        return self._reader is not None

    def take(self, positions: Tensor, keys: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The images at these positions of the source, and their labels (-1 for none) or boxes.

        `keys`, which a training step gives, place each window. Without them it is in the centre.
        """
        x, y = self._whole(positions)
        if self._window:
            corners = self.corners(len(x), keys)
            x = _cut(x, corners, self._window)
            if self.images.source.masks:
                y = _cut(y, corners, self._window)
            elif self.images.source.has_boxes:
                y = cropped(y, corners, self._window)
        if keys is not None and self.images.source.has_boxes:  # recipes know one kind of ignored
            y = torch.cat([y[..., :5], y[..., 5:].clamp_max(1)], -1)
        return x, y

    def corners(self, count: int, keys: Tensor | None) -> Tensor:
        """The left and top of each window that `take` cuts."""
        corners = torch.zeros(count, 2)
        for axis, length in enumerate(self._window or (), 2):
            spare = self.images.preprocessing.size[axis - 2] - length
            corners[:, 3 - axis] = round(spare / 2)
            if keys is not None:
                draws = randomness.uniform(randomness.derive(keys, "window", axis))
                corners[:, 3 - axis] = (draws * (spare + 1)).long().clamp_max_(spare)
        return corners

    def _whole(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        if self._kept is not None:
            x, y, rows = self._kept
            rows = rows[positions]
            x, y = x.index_select(0, rows), y[rows]
            x = x / 255 if x.dtype == torch.uint8 else x
            return x, y.long() if y.dtype == torch.uint8 else y
        if self._reader is None:
            return self._read(positions.tolist())
        self.expect(positions)
        return self._expected.pop(tuple(positions.tolist())).result()

    def expect(self, positions: Tensor) -> None:
        """Begin to read images that `take` will be asked for."""
        wanted = tuple(positions.tolist())
        if self._reader is not None and wanted not in self._expected:
            self._expected[wanted] = self._reader.submit(self._read, wanted)

    def forget(self) -> None:
        """Drop what was expected and never taken."""
        self._expected.clear()

    def _read(self, positions: Sequence[int]) -> tuple[Tensor, Tensor]:
        batch = self.images.batch(positions)
        if len(batch) < len(positions):
            # Damage that only decoding shows. A neighbour stands in, so the batch stays whole.
            others = itertools.chain(positions, self.images.indices)
            sound = next((i for i in others if i not in self.images.skipped), None)
            if sound is None:
                raise InputError(f"No image of {self.images.source.name} can be read.")
            return self._read([sound if i in self.images.skipped else i for i in positions])
        return batch.x, torch.full((len(batch),), -1) if batch.y is None else batch.y

    def _load(
        self, progress: Callable[[str, float, int], None]
    ) -> tuple[Tensor, Tensor, Tensor] | None:
        indices, shape = self.images.indices, self.images.preprocessing
        values = shape.channels * math.prod(shape.size)
        label_shape = self.images.label_shape
        if len(indices) * max(values, 4 * math.prod(label_shape)) > _MOST_BYTES:
            return None
        x = torch.empty(len(indices), shape.channels, *shape.size, dtype=torch.uint8)
        y = torch.full((len(indices), *label_shape), -1.0 if label_shape else -1)
        y = y.byte() if self.images.source.masks else y
        rows = torch.zeros(indices[-1] + 1, dtype=torch.int64)
        size = max(1, _CHUNK_VALUES // values)
        for start in range(0, len(indices), size):
            progress("Reading the images", start, len(indices))
            batch = self.images.batch(indices[start : start + size])
            levels = (batch.x * 255).round_()
            if x.dtype == torch.uint8 and not torch.equal(levels / 255, batch.x):
                if 4 * x.numel() > _MOST_BYTES:
                    return None
                x = x / 255
            filled = slice(start, start + len(batch))
            x[filled] = levels if x.dtype == torch.uint8 else batch.x
            y[filled] = -1 if batch.y is None else batch.y
            rows[list(batch.index)] = torch.arange(filled.start, filled.stop)
        return x, y, rows


def _cut(values: Tensor, corners: Tensor, size: tuple[int, int]) -> Tensor:
    """From each of N images or masks, the window with this left and top."""
    windows = values.unfold(-2, size[0], 1).unfold(-2, size[1], 1).movedim((-4, -3), (1, 2))
    left, top = corners.long().T
    return windows[torch.arange(len(values)), top, left].contiguous()
