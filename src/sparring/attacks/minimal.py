"""Attacks that look for the smallest perturbation that fools the model, and so take no eps.

Each returns the nearest success that it saw, or failing that its closest miss.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sparring.attacks.base import Attack
from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.core.errors import InputError, require_counts
from sparring.core.rows import per_row, row_sum, unit_length
from sparring.tasks.goal import Objective, loss
from sparring.threats.geometry import GEOMETRIES, usable


@dataclass(frozen=True, kw_only=True)
class MinimalAttack(Attack):
    norms: ClassVar[tuple[str, ...]] = ("l2",)

    norm: str = "l2"

    def merit(self, state: State, reading: Reading) -> Tensor:
        return torch.where(reading.success, -self._length(state).flatten(), reading.value)

    def _length(self, state: State) -> Tensor:
        return GEOMETRIES[self.norm].length(state.point - state.x)


@dataclass(frozen=True, kw_only=True)
class DDN(MinimalAttack):
    """Decoupled direction and norm (Rony et al., arXiv 1811.09600).

    After each gradient step the change is put on a sphere, which shrinks while the point fools
    the model and grows while it does not.
    """

    steps: int = 300

    @property
    def objective(self) -> Objective:
        return loss

    def init(self, state: State) -> State:
        return state.at(state.x, radius=torch.ones_like(row_sum(state.x)))

    def step(self, state: State, reading: Reading) -> State:
        share = _cosine(state.step / self.steps)
        rate = 0.002 + 0.05 * share  # annealed, so that the radius settles on the boundary
        factor = torch.where(per_row(reading.success, state.x), 1 - rate, 1 + rate)
        radius = (state.memory["radius"] * factor).clamp_max(math.sqrt(state.x[0].numel()))
        direction = unit_length(usable(state.point, reading.gradient))
        change = state.point - state.x + (0.01 + share) * radius * direction
        # Overshoot, so that the projection lands on the sphere even where the box cuts it.
        far = state.x + 2 * radius * unit_length(change)
        return state.moved(GEOMETRIES["l2"].project(state.x, far, radius), radius=radius)


@dataclass(frozen=True, kw_only=True)
class FMN(MinimalAttack):
    """Fast minimum-norm attack (Pintor et al., arXiv 2102.12827).

    The radius grows to a linear estimate of the boundary until the first success, and from then
    on shrinks or grows by an annealed factor. Steps are measured against the radius.
    """

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2", "l1", "l0")

    steps: int = 300

    def init(self, state: State) -> State:
        radius = self._length(state)
        return state.at(state.point, radius=radius, smallest=torch.full_like(radius, math.inf))

    def step(self, state: State, reading: Reading) -> State:
        x, geometry = state.x, GEOMETRIES[self.norm]
        success, length = per_row(reading.success, x), self._length(state)
        radius, smallest = state.memory["radius"], state.memory["smallest"]
        smallest = torch.where(success, torch.minimum(smallest, length), smallest)

        share = _cosine(state.step / self.steps)
        rate = 0.001 + 0.05 * share
        whole = 1 if self.norm == "l0" else 0  # a count of pixels moves by at least one
        gradient = usable(state.point, reading.gradient)
        estimate = length + per_row(-reading.value, x) / geometry.dual_length(gradient)
        largest = geometry.length(torch.ones_like(x))
        # Flat ground gives a wild estimate, so the radius at most doubles.
        estimate = estimate.nan_to_num(math.inf).minimum(2 * radius + largest / 255)
        grown = torch.maximum(radius * (1 + rate), radius + whole)
        grown = torch.where(smallest.isfinite(), grown, torch.maximum(grown, estimate))
        shrunk = torch.minimum(radius * (1 - rate), smallest - whole).clamp_min(0)
        radius = torch.where(success, shrunk, grown).minimum(largest)

        point = state.point + (0.01 + share) * radius * geometry.direction(
            state.point, gradient, radius
        )
        return state.moved(geometry.project(x, point, radius), radius=radius, smallest=smallest)


@dataclass(frozen=True, kw_only=True)
class CarliniWagner(MinimalAttack):
    """Carlini and Wagner's L2 attack (arXiv 1608.04644).

    Adam minimises |change|^2 + c * max(-margin, 0) over w, where point = (tanh(w) + 1) / 2. The
    steps are split into `searches` runs, between which c is bisected.
    """

    steps: int = 2000
    searches: int = 8
    step_size: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(searches=self.searches)
        if self.steps < self.searches or not self.step_size > 0:
            raise InputError("CarliniWagner needs a step for each search, and a step_size above 0.")

    def init(self, state: State) -> State:
        zero = torch.zeros_like(row_sum(state.x))
        bounds = {"constant": zero + 1, "low": zero, "high": zero + math.inf}
        return state.at(state.x, **bounds, **self._fresh(state.x), slope=zero)

    def step(self, state: State, reading: Reading) -> State:
        x, memory = state.x, dict(state.memory)
        success = per_row(reading.success, x)
        memory["fooled"] = memory["fooled"] | success
        if not state.step:
            # c is counted in units of the first gradient, so the scale of the scores is no matter.
            slope = GEOMETRIES["l2"].length(reading.gradient)
            memory["slope"] = torch.where(slope > 0, slope, 1)

        run = self.steps // self.searches
        age = state.step % run + 1
        pull = memory["constant"] * ~success * reading.gradient / memory["slope"]
        gradient = (2 * (state.point - x) - pull) * (1 - memory["w"].tanh().square()) / 2
        memory["mean"] = torch.lerp(memory["mean"], gradient, 0.1)
        memory["square"] = torch.lerp(memory["square"], gradient.square(), 0.001)
        spread = (memory["square"] / (1 - 0.999**age)).sqrt() + 1e-8
        size = self.step_size * (0.02 + 2 * _cosine(age / run))
        memory["w"] = memory["w"] - size * memory["mean"] / (1 - 0.9**age) / spread

        if age == run:
            fooled, constant = memory["fooled"], memory["constant"]
            memory["high"] = high = torch.where(fooled, constant, memory["high"])
            memory["low"] = low = torch.where(fooled, memory["low"], constant)
            memory["constant"] = torch.where(high.isfinite(), (low + high) / 2, constant * 10)
            memory |= self._fresh(x)
        return state.moved((memory["w"].tanh() + 1) / 2, **memory)

    def _fresh(self, x: Tensor) -> dict[str, Tensor]:
        zero = torch.zeros_like(x)
        w = ((2 * x - 1) * (1 - 1e-3)).atanh()
        return {"w": w, "mean": zero, "square": zero, "fooled": row_sum(zero).bool()}


def _cosine(share: float) -> float:
    return (1 + math.cos(math.pi * share)) / 2
