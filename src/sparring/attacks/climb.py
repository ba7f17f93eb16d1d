"""The audit's own gradient attack: long steps that shorten, on a smoothed backward pass."""

import math
from dataclasses import dataclass

from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core.rows import unit_length
from sparring.threats import Ball


@dataclass(frozen=True)
class Pace:
    """How a climb moves. With t the share of it that is done, the step length is
    reach * eps * (1 + cos(pi * t^hold)) / 2 and the softness is softness * (1 - t)^cooling.
    """

    steps: int
    reach: float = 2.0
    hold: float = 1.5
    softness: float = 0.8
    cooling: float = 4.0
    momentum: float = 0.2
    inertia: float = 0.0


@dataclass(frozen=True)
class Climb(Stepper):
    """Climbs the margin from the state's point."""

    ball: Ball
    pace: Pace

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.pace.steps

    def softness(self, step: int) -> float:
        return float(self.pace.softness * (1 - step / self.steps) ** self.pace.cooling)

    def step(self, state: State, reading: Reading) -> State:
        velocity = unit_length(reading.gradient)
        if state.step:
            velocity.add_(state.memory["velocity"], alpha=self.pace.momentum)
        share = (1 + math.cos(math.pi * (state.step / self.steps) ** self.pace.hold)) / 2
        point = self.ball.step(state.point, velocity, self.ball.eps * self.pace.reach * share)
        point = self.ball.project(state.x, point)
        plain = point
        if self.pace.inertia and state.step:
            point = self.ball.project(
                state.x, point + self.pace.inertia * share * (point - state.memory["plain"])
            )
        return state.moved(point, velocity=velocity, plain=plain)


def climb_for(ball: Ball, pace: Pace) -> Stepper:
    return Climb(ball, pace)
