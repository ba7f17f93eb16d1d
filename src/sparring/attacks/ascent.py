"""The audit's own gradient attack: long steps that shorten, on a smoothed backward pass."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core.rows import peak_scaled, unit_length
from sparring.tasks.goal import Objective, margin
from sparring.threats import Ball
from sparring.threats.geometry import top_pixels

# A sparse change moves a few values far, so units that are far from their kinks still matter.
SOFTNESS_BY_NORM = {"linf": 1.0, "l2": 1.0, "l1": 2.0, "l0": 2.5}


@dataclass(frozen=True)
class Schedule:
    """How a climb moves. With t the share of it that is done:

    step length = eps * reach * (1 + cos(pi * t^hold)) / 2
    softness now = softness * (1 - t)^cooling
    """

    steps: int
    reach: float = 2.0
    hold: float = 1.5
    softness: float = 0.8
    cooling: float = 4.0
    momentum: float = 0.2  # of the gradients, which damps a zigzag
    inertia: float = 0.0  # of the points, which speeds up a slow drift
    widest: float = 2.0  # the first ball of a `ShrinkingAscent`, in eps

    def share(self, step: int) -> float:
        """Of the first step's length."""
        return (1 + math.cos(math.pi * (step / self.steps) ** self.hold)) / 2


def ascent_for(ball: Ball, schedule: Schedule, maximised: Objective = margin) -> "Ascent":
    schedule = replace(schedule, softness=schedule.softness * SOFTNESS_BY_NORM[ball.norm])
    return (PixelAscent if ball.norm == "l0" else Ascent)(ball, schedule, schedule.steps, maximised)


@dataclass(frozen=True)
class Ascent(Stepper):
    """Climbs from the state's point."""

    ball: Ball
    schedule: Schedule
    steps: int
    maximised: Objective = margin

    @property
    def objective(self) -> Objective:
        return self.maximised

    def softness(self, step: int) -> float:
        return float(self.schedule.softness * (1 - step / self.steps) ** self.schedule.cooling)

    def step(self, state: State, reading: Reading) -> State:
        ball, share = self.ball, self.schedule.share(state.step)
        velocity = self._velocity(state, reading)
        point = ball.step(state.point, velocity, ball.eps * self.schedule.reach * share)
        point = ball.project(state.x, point)
        if not self.schedule.inertia:
            return state.moved(point, velocity=velocity)
        drift = point - state.memory.get("landed", point)
        beyond = ball.project(state.x, point + self.schedule.inertia * share * drift)
        return state.moved(beyond, velocity=velocity, landed=point)

    def _velocity(self, state: State, reading: Reading) -> Tensor:
        velocity = unit_length(reading.gradient)
        if state.step:
            velocity.add_(state.memory["velocity"], alpha=self.schedule.momentum)
        return velocity


class ShrinkingAscent(Ascent):
    """Climbs in a ball that shrinks to eps, from `schedule.widest` times that.

    Where small changes gain nothing until they pass a threshold, a climb from within spreads its
    budget too thin. From outside, it gives up the changes that are worth least.
    """

    def step(self, state: State, reading: Reading) -> State:
        left = max(0.0, 1 - (state.step + 1) / (0.8 * self.steps))
        ball = replace(self.ball, eps=self.ball.eps * (1 + (self.schedule.widest - 1) * left))
        return Ascent(ball, self.schedule, self.steps).step(state, reading)


class PixelAscent(Ascent):
    """For L0, where a projected step seldom swaps a pixel.

    Each pixel has a claim between 0 and 1 that grows with what it would gain at its best corner
    colour. The model sees the strongest claims, at those colours.
    """

    def init(self, state: State) -> State:
        return state.at(state.point, claim=(state.point != state.x).any(1, keepdim=True).float())

    def step(self, state: State, reading: Reading) -> State:
        x, velocity = state.x, self._velocity(state, reading)
        corner = torch.where(velocity == 0, x, velocity.sign().clamp_min(0))
        worth = peak_scaled((velocity * (corner - x)).sum(1, keepdim=True))
        claim = (
            state.memory["claim"] + self.schedule.reach * self.schedule.share(state.step) * worth
        )
        chosen = top_pixels(claim, self.ball.eps)
        weakest = claim.masked_fill(~chosen, math.inf).amin((2, 3), keepdim=True)
        claim = (claim - weakest + 0.5).clamp_(0, 1)
        return state.moved(torch.where(chosen, corner, x), velocity=velocity, claim=claim)
