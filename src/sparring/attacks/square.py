"""Square: random search that needs only the model's scores (Andriushchenko et al., 1912.00049).

For L1 and L0 it moves single pixels instead of squares, as Sparse-RS does (arXiv 2006.12834).
"""

import bisect
import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sparring.attacks.base import BoundedAttack
from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.core.errors import InputError
from sparring.core.rows import choose, row_sum, unit_length
from sparring.threats.geometry import top_pixels

# The changed area halves at these shares of the run.
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True, kw_only=True)
class Square(BoundedAttack):
    """Each step redraws the change within a random square, and keeps it if the margin rises."""

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l1", "l0")

    steps: int = 5000  # queries
    area: float = 0.8  # the share of the image that the first squares cover
    stop_early: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.area <= 1:
            raise InputError(f"area is a share of the image, in (0, 1], not {self.area}.")

    def softness(self, step: int) -> None:
        return None

    def init(self, state: State) -> State:
        x, keys = state.x, state.keys
        _, channels, height, width = x.shape
        if self.norm == "linf":  # vertical stripes
            point = x + self.eps * randomness.signs(keys, (channels, 1, width))
        elif self.norm == "l2":  # tiles of bumps
            side = max(1, min(height, width) // 5)
            down, across = -(-height // side), -(-width // side)
            signs = randomness.signs(keys, (channels, down, 1, across, 1))
            tiles = (signs * _bump(side, x)[:, None, :]).flatten(4).flatten(2, 3)
            point = x + self.eps * unit_length(tiles[..., :height, :width])
        else:
            point = self.ball.sample(x, keys, rim=True)
        point = self.ball.project(x, point)
        return state.at(point, best=point, best_value=x.new_full((len(x),), -math.inf))

    def step(self, state: State, reading: Reading) -> State:
        # Accepting a tie lets the search drift across the plateaus of a quantised model.
        kept = reading.value >= state.memory["best_value"]
        best = choose(kept, state.point, state.memory["best"])
        best_value = torch.maximum(reading.value, state.memory["best_value"])
        return state.moved(self._proposal(state, best), best=best, best_value=best_value)

    def _proposal(self, state: State, best: Tensor) -> Tensor:
        keys = randomness.derive(state.keys, state.step)
        area = self.area / 2 ** bisect.bisect(_HALVINGS, state.step / self.steps)
        propose = {"linf": self._repaint, "l2": self._move_mass}.get(self.norm, self._move_pixels)
        return self.ball.project(state.x, propose(state.x, best, keys, area))

    def _repaint(self, x: Tensor, best: Tensor, keys: Tensor, area: float) -> Tensor:
        draws = randomness.uniform(keys, (2 + x.shape[1],))
        window = _window(x, draws, _side(x, area))
        paint = self.eps * (draws[:, None, None, 2:] - 0.5).sign()
        clean, old = _pixels(x)[window], _pixels(best)[window]
        # A query that changes nothing is wasted, so such a square takes the other signs.
        same = row_sum(((clean + paint).clamp_(0, 1) - old).abs_()) < 1e-6
        point = best.clone()
        _pixels(point)[window] = clean + torch.where(same, -paint, paint)
        return point

    def _move_mass(self, x: Tensor, best: Tensor, keys: Tensor, area: float) -> Tensor:
        """Empty one square, and spend its length and any that is unused on another."""
        channels, side = x.shape[1], _side(x, area, least=3)
        draws = randomness.uniform(keys, (5 + channels,))
        filled, emptied = _window(x, draws, side), _window(x, draws[:, 2:], side)
        change = best - x
        old = _pixels(change)[filled]  # N x side x side x C
        bump = _bump(side, x)
        bump = torch.where(draws[:, 4, None, None] < 0.5, bump, bump.T)[..., None]
        new = bump * (draws[:, None, None, 5:] - 0.5).sign() + _unit_per_channel(old)

        before = change.square().sum((2, 3))
        _pixels(change)[emptied] = _pixels(change)[filled] = change.new_zeros(())
        unused = (self.eps**2 - before.sum(1, keepdim=True)).clamp_min(0) / channels
        free = (before - change.square().sum((2, 3)) + unused).clamp_min(0).sqrt()
        _pixels(change)[filled] = _unit_per_channel(new) * free[:, None, None, :]
        return x + change

    def _move_pixels(self, x: Tensor, best: Tensor, keys: Tensor, area: float) -> Tensor:
        """Restore some of the changed pixels, and send as many others to a corner colour."""
        count = max(1, round(math.sqrt(area) * self.eps / 2))
        draws = randomness.uniform(keys, (2 + x.shape[1], *x.shape[2:]))
        changed = (best != x).any(1, keepdim=True)
        restored = top_pixels(draws[:, :1] * changed, count)
        added = top_pixels(draws[:, 1:2] * (restored | ~changed), count)
        return torch.where(added, draws[:, 2:].round(), torch.where(restored, x, best))


@dataclass(frozen=True, kw_only=True)
class ParallelSquare(Square):
    """Tries several squares at each step, and keeps all that help, so a few images fill a call.

    An image has `width` rows next to each other. The first holds the point that the others vary.
    """

    width: int

    def step(self, state: State, reading: Reading) -> State:
        points, values = (
            each.unflatten(0, (-1, self.width)) for each in (state.point, reading.value)
        )
        images, (top, winner) = torch.arange(len(points), device=points.device), values.max(1)
        best, best_value = (state.memory[name][:: self.width] for name in ("best", "best_value"))
        # Changes that each help may hurt together. Then the search goes back to its best point.
        ahead = top >= best_value
        best, best_value = choose(ahead, points[images, winner], best), top.maximum(best_value)
        base = best
        if state.step:
            helped = (values > values[:, :1])[..., None, None, None]
            rises = ((points - points[:, :1]) * helped).sum(1)
            merged = self.ball.project(state.x[:: self.width], points[:, 0] + rises)
            base = choose(ahead & (top > values[:, 0]), merged, best)
        point = self._proposal(state, base.repeat_interleave(self.width, 0))
        point[:: self.width] = base
        return state.moved(
            point,
            best=best.repeat_interleave(self.width, 0),
            best_value=best_value.repeat_interleave(self.width),
        )


def _pixels(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1)


def _side(x: Tensor, area: float, least: int = 1) -> int:
    height, width = x.shape[2:]
    return min(max(least, round(math.sqrt(area * height * width))), height, width)


def _window(x: Tensor, draws: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Indices into `_pixels(x)` of a square for each row, placed by its first two draws."""
    offsets = torch.arange(side, device=x.device)
    top, left = (
        (draws[:, axis, None] * (length - side + 1)).long().clamp_max_(length - side) + offsets
        for axis, length in enumerate(x.shape[2:])
    )
    return torch.arange(len(x), device=x.device)[:, None, None], top[:, :, None], left[:, None, :]


def _bump(side: int, like: Tensor) -> Tensor:
    """A peak above a trough, each of concentric rectangles, at length 1 (the paper's eta)."""

    def peak(height: int) -> Tensor:
        down = (torch.arange(height, device=like.device) - height // 2).abs()
        across = (torch.arange(side, device=like.device) - side // 2).abs()
        rings = max(height, side) // 2 + 1
        levels = torch.arange(1, rings + 1, device=like.device).float().pow(-2)
        return levels.flip(0).cumsum(0).flip(0)[torch.maximum(down[:, None], across)]

    bump = torch.cat([peak(side // 2), -peak(side - side // 2)])
    return bump / bump.square().sum().sqrt()


def _unit_per_channel(squares: Tensor) -> Tensor:
    return squares / squares.square().sum((1, 2), keepdim=True).sqrt().clamp_min(1e-12)
