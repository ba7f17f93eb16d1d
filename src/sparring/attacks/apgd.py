"""Auto-PGD (Croce and Hein, arXiv 2003.01690, algorithm 1)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.attacks.base import BoundedAttack
from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.core.errors import InputError, require_counts
from sparring.core.rows import choose, per_row
from sparring.tasks.classification import objective_named, rivals
from sparring.tasks.goal import Objective

_NEW_SHARE = 0.75  # alpha: of each move; the rest repeats the previous one
_RISING_SHARE = 0.75  # rho: of the steps between checkpoints, that must raise the objective


@dataclass(frozen=True, kw_only=True)
class APGD(BoundedAttack):
    """PGD with momentum, which halves its step and returns to its best point when it stalls.

    `loss="dlr", rivals=9` is the paper's APGD-T: a run towards each of the nine likeliest
    other classes, in which any wrong class counts as success.
    """

    steps: int = 100
    loss: str = "ce"  # or "dlr", or "margin"
    rivals: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        objective_named(self.loss)
        require_counts(rivals=self.rivals)

    @property
    def objective(self) -> Objective:
        return objective_named(self.loss)

    def runs(self, state: State, scores: Tensor) -> Iterator[State]:
        if self.rivals is not None and state.goal.aim is not None:
            raise InputError("APGD takes `rivals` or a `target`, not both. Drop one.")
        for run in super().runs(state, scores):
            if self.rivals is None:
                yield run
                continue
            for rival in rivals(scores, run.goal.label, self.rivals).T:
                keys = randomness.derive(run.keys, rival)
                yield State(run.owner, run.x, run.goal.aimed(rival), keys, run.point)

    def init(self, state: State) -> State:
        point = self.ball.sample(state.x, state.keys)
        lowest = point.new_full((len(state),), -math.inf)
        return state.at(
            point,
            previous=point,
            value=lowest,
            best=point,
            best_value=lowest,
            best_gradient=torch.zeros_like(point),
            step_size=torch.full_like(lowest, 2 * self.eps),
            rises=torch.zeros_like(lowest),
            checked_value=lowest,  # the best value at the last checkpoint
            halved=torch.ones_like(lowest, dtype=torch.bool),  # at the last checkpoint
        )

    def step(self, state: State, reading: Reading) -> State:
        point, gradient, memory = state.point, reading.gradient, dict(state.memory)
        improved = reading.value > memory["best_value"]
        memory["best"] = choose(improved, point, memory["best"])
        memory["best_gradient"] = choose(improved, gradient, memory["best_gradient"])
        memory["best_value"] = torch.maximum(reading.value, memory["best_value"])
        if state.step:
            memory["rises"] = memory["rises"] + (reading.value > memory["value"])
        memory["value"] = reading.value

        if span := checkpoints(self.steps).get(state.step):
            stuck = ~memory["halved"] & (memory["best_value"] <= memory["checked_value"])
            halved = stuck | (memory["rises"] <= _RISING_SHARE * span)
            point = choose(halved, memory["best"], point)
            gradient = choose(halved, memory["best_gradient"], gradient)
            memory["step_size"] = torch.where(halved, memory["step_size"] / 2, memory["step_size"])
            memory["rises"] = torch.zeros_like(memory["rises"])
            memory["checked_value"], memory["halved"] = memory["best_value"], halved

        length = per_row(memory["step_size"], point)
        moved = self.ball.project(state.x, self.ball.step(point, gradient, length))
        if state.step:
            move = torch.lerp(point - memory["previous"], moved - point, _NEW_SHARE)
            moved = self.ball.project(state.x, point + move)
        return state.moved(moved, **(memory | {"previous": point}))


def checkpoints(steps: int) -> dict[int, int]:
    """Each step at which the step size may be halved, and the steps since the one before."""
    spans: dict[int, int] = {}
    last, percent, gap = 0, 22, 22
    while percent < 100:
        if (step := math.ceil(percent * steps / 100)) > last:
            spans[step], last = step - last, step
        gap = max(gap - 3, 6)
        percent += gap
    return spans
