"""Each image's attack starts where its last one ended (ATTA: Zheng et al., arXiv 1912.11969).

An example stays harmful from one epoch to the next, so a step or two keep it as strong as a fresh
attack of many steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.attacks import PGD
from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.threats import Ball
from sparring.training.augmenting import nearest, undone

MOST_STEPS = 3
_LEVELS = 127  # of an int8, either side of 0

Size = tuple[int, int]


def steps_at(done: float, most: int, fewest: int = 1) -> int:
    """Few for most of the run. The weights that are kept come from its end, which gets more."""
    return min(max(1 + int(most * done**2), fewest), most)


@dataclass(frozen=True, kw_only=True)
class WarmPGD(PGD):
    """A step of eps, to make up for what the weights have learned since, and then of eps / 2."""

    def step(self, state: State, reading: Reading) -> State:
        point = self.ball.step(state.point, reading.gradient, self.eps / (2 if state.step else 1))
        return state.moved(self.ball.project(state.x, point))


def start_along(ball: Ball, x: Tensor, direction: Tensor) -> Tensor:
    """At the distance eps, which may have grown since the direction was kept."""
    lengths = _largest(direction) if ball.norm == "linf" else direction.flatten(1).norm(dim=1)
    return ball.project(x, x + direction * (ball.eps / lengths.clamp_min(1)).view(-1, 1, 1, 1))


class Perturbations:
    """The direction of each image's last perturbation, in a byte for each value.

    They lie as the images do before any crop or augmentation. Where there is one, `moves` are the
    N x 2 x 3 matrices that took each point of those images to its place in the batch.
    """

    def __init__(self, positions: Sequence[int], shape: Sequence[int]) -> None:
        self._positions = torch.tensor(positions).sort().values
        self.levels = torch.zeros(len(positions), *shape, dtype=torch.int8)

    def recall(self, positions: Tensor, keys: Tensor, moves: Tensor | None, size: Size) -> Tensor:
        """On the device of `keys`. An image that has none yet gets a random one."""
        levels = self.levels[self._rows(positions)]
        is_new = ~levels.flatten(1).any(1)
        direction = levels.to(keys.device).float()
        if moves is not None:
            direction, _ = nearest(direction, undone(moves), size)
        if is_new.any():
            noise = randomness.uniform(randomness.derive(keys[is_new], "start"), direction[0].shape)
            direction[is_new] = _LEVELS * (2 * noise - 1)
        return direction

    def updated(self, positions: Tensor, change: Tensor, moves: Tensor | None) -> Tensor:
        """These images' new levels. What was out of view stays as it was."""
        scale = _LEVELS / _largest(change).clamp_min(1e-12)
        levels = (change * scale.view(-1, 1, 1, 1)).round_().to(torch.int8)
        if moves is None:
            return levels.cpu()
        levels, seen = nearest(levels, moves, (self.levels.shape[2], self.levels.shape[3]))
        return levels.cpu().where(seen.cpu(), self.levels[self._rows(positions)])

    def keep(self, positions: Tensor, levels: Tensor) -> None:
        self.levels[self._rows(positions)] = levels

    def _rows(self, positions: Tensor) -> Tensor:
        return torch.searchsorted(self._positions, positions.contiguous())


def _largest(values: Tensor) -> Tensor:
    return values.abs().flatten(1).amax(1)
