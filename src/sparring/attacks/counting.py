"""The climb on a count of many small units, such as the pixels that a segmenter gets wrong."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.attacks.ascent import Schedule, ascent_for
from sparring.attacks.driver import Best, drive, walk_on
from sparring.attacks.oracle import Oracle, Reading
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core.rows import unit_length
from sparring.tasks.goal import Objective, loss
from sparring.threats import Ball

_REACH = (2.4, 0.2)  # the first and last step's length, in radii
_SPARSE_REACH = 1.2  # under L1 and L0, where a longer step does less damage
_MOMENTUM, _MEMORY = 0.5, 0.7  # of each value's gradient, and of its square
_WIDEST, _SHRINKING = 1.2, 0.5  # the first radius in eps, and the share of the steps it lasts for
_SOFTNESS, _COOLING = 0.2, 1.5
_LAST = 0.8  # the share of the steps after which a point may be kept


def climb_count(ball: Ball, steps: int, oracle: Oracle, state: State) -> Best:
    reach = _SPARSE_REACH if ball.norm in ("l1", "l0") else _REACH[0]
    schedule = Schedule(steps, reach, 1.0, _SOFTNESS, _COOLING, _MOMENTUM)
    attack = _Sharpening(ball, schedule, steps)
    state = ascent_for(ball, schedule).init(state)
    state = walk_on(attack, oracle, state, round(_LAST * steps), judged=False)
    return drive(attack, oracle, state, stop_early=False)


@dataclass(frozen=True)
class _Sharpening(Stepper):
    """Tells the goal how far it has come. Under Linf it is Adam, in a ball that shrinks to eps.

    A value whose units pull both ways then moves little, where a sign would undo half of them.
    """

    ball: Ball
    schedule: Schedule
    steps: int

    @property
    def objective(self) -> Objective:
        return loss

    def softness(self, step: int) -> float:
        return ascent_for(self.ball, self.schedule).softness(step)

    def step(self, state: State, reading: Reading) -> State:
        if self.ball.norm == "linf":
            state = self._adam(state, unit_length(reading.gradient))
        else:
            state = ascent_for(self.ball, self.schedule).step(state, reading)
        progress = min(1, state.step / max(1, self.steps - 1))
        return replace(state, goal=replace(state.goal, progress=progress))

    def _adam(self, state: State, gradient: Tensor) -> State:
        def averaged(name: str, new: Tensor, kept: float) -> Tensor:
            share = (1 - kept) / (1 - kept ** (state.step + 1))
            return state.memory.get(name, new).lerp(new, share)

        mean = averaged("mean", gradient, _MOMENTUM)
        square = averaged("square", gradient * gradient, _MEMORY)
        left = max(0.0, 1 - (state.step + 1) / (_SHRINKING * self.steps))
        radius = self.ball.eps * (1 + (_WIDEST - 1) * left)
        length = radius * (_REACH[1] + (_REACH[0] - _REACH[1]) * self.schedule.share(state.step))
        point = torch.addcdiv(state.point, mean, square.sqrt().clamp_min_(1e-18), value=length)
        point = replace(self.ball, eps=min(radius, 1)).project(state.x, point)
        return state.moved(point, mean=mean, square=square)
