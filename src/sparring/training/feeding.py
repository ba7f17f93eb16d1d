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
from sparring.training.warm_start import Perturbations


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
    perturbations: Perturbations | None = None  # for a warm start; every rank holds them all

    def __post_init__(self) -> None:
        self._epoch = lru_cache(2)(self._shuffled)
        # For each step under way: its parts' rows, their perturbations, and how the images moved.
        self._lent: dict[int, list[tuple[Tensor, Tensor, Tensor | None]]] = {}

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.positions) / self.batch_size)

    def size_of(self, step: int) -> int:
        """The whole batch, which is short at the end of an epoch."""
        return len(self._batch(step)[0])

    def parts(self, step: int, done: float, count: int, device: torch.device) -> list[Part]:
        """This rank's share of the step's batch, in `count` parts."""
        positions, keys = self._batch(step)
        parts, lent = [], []
        for rows in self._rows(len(positions), count):
            share = len(rows) / len(positions)
            if len(rows) < 2:  # BatchNorm needs two, and an image twice has the same mean loss
                rows = (rows if len(rows) else rows.new_zeros(1)).expand(2)
            x, y = (each.to(device) for each in self.pool.take(positions[rows], keys[rows]))
            own = keys[rows].to(device)
            x, y, moves = augmented(x, y, own, self.augment)
            last, size = None, (x.shape[2], x.shape[3])
            if self.perturbations:
                moved = self._with_crop(moves, keys[rows], size)
                last = self.perturbations.recall(positions[rows], own, moved, size)
                lent += [(rows, last, moved)] if share else []
                self._lent[step] = lent
            parts.append(Part(Step(x=x, y=y, keys=own, done=done, perturbation=last), share))
        if self.pool.reads_ahead:
            positions, _ = self._batch(step + 1)
            for rows in self._rows(len(positions), count):
                self.pool.expect(positions[rows])
        return parts

    def keep_perturbations(self, step: int) -> None:
        """Once the step's attacks have replaced those that its parts were given."""
        if not (kept := self.perturbations):
            return
        positions, _ = self._batch(step)
        levels = kept.levels.new_zeros(len(positions), *kept.levels.shape[1:])
        for rows, change, moves in self._lent.pop(step):
            levels[rows] = kept.updated(positions[rows], change, moves)
        kept.keep(positions, self.ranks.add_up(levels))  # each row comes from one rank

    def _with_crop(self, moves: Tensor, keys: Tensor, size: tuple[int, int]) -> Tensor | None:
        """The pool's crop, and then `moves`. None where nothing moves the images."""
        if not self.augment and size == self.pool.images.preprocessing.size:
            return None
        corners = self.pool.corners(len(keys), keys).to(moves.device)
        moves[..., 2:] -= moves[..., :2] @ corners[..., None]
        return moves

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
