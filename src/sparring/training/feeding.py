"""Which images each rank takes at each step. The step's number alone decides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor

from sparring.core import randomness
from sparring.data.training_pool import Pool
from sparring.parallel.ranks import Ranks
from sparring.training.augmenting import augmented
from sparring.training.recipe import Step
from sparring.training.updating import Part


@dataclass(eq=False)
class Feed:
    pool: Pool
    positions: Sequence[int]  # in the source, of the images to train on
    batch_size: int  # over all ranks
    seed: int = 0
    augment: Sequence[str] = ()
    ranks: Ranks = field(default_factory=Ranks)
    first_epoch: int = 0  # for a client that has trained before
    renumbered: bool = False  # draws follow an image's place in `positions`, and not in the source

    def __post_init__(self) -> None:
        self._epoch = lru_cache(2)(self._shuffled)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.positions) / self.batch_size)

    def size_of(self, step: int) -> int:
        """The whole batch, which is short at the end of an epoch."""
        return len(self._batch(step)[0])

    def parts(self, step: int, done: float, count: int, device: torch.device) -> list[Part]:
        """This rank's share of the step's batch, in `count` parts."""
        positions, keys = self._batch(step)
        parts = []
        for rows in self._rows(len(positions), count):
            share = len(rows) / len(positions)
            if len(rows) < 2:  # BatchNorm needs two, and an image twice has the same mean loss
                rows = (rows if len(rows) else rows.new_zeros(1)).expand(2)
            x, y = (each.to(device) for each in self.pool.take(positions[rows], keys[rows]))
            own = keys[rows].to(device)
            x, y = augmented(x, y, own, self.augment)
            parts.append(Part(Step(x=x, y=y, keys=own, done=done), share))
        if self.pool.reads_ahead:
            positions, _ = self._batch(step + 1)
            for rows in self._rows(len(positions), count):
                self.pool.expect(positions[rows])
        return parts

    def _rows(self, size: int, count: int) -> Sequence[Tensor]:
        mine = torch.arange(size)[self.ranks.rank :: self.ranks.size]
        return mine.tensor_split(min(count, max(1, len(mine))))

    def _batch(self, step: int) -> tuple[Tensor, Tensor]:
        epoch, place = divmod(step, self.steps_per_epoch)
        rows = slice(place * self.batch_size, (place + 1) * self.batch_size)
        positions, keys = self._epoch(epoch)
        return positions[rows], keys[rows]

    def _shuffled(self, epoch: int) -> tuple[Tensor, Tensor]:
        positions = torch.tensor(self.positions)
        numbers = torch.arange(len(positions)) if self.renumbered else positions
        keys = randomness.derive(numbers, self.seed, self.first_epoch + epoch)
        order = keys.argsort()
        return positions[order], keys[order]
