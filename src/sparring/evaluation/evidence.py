"""Whether an example survives being saved: as 8-bit pixels, and as JPEG."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.attacks.climb import Pace, climb_for
from sparring.attacks.driver import drive
from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core.rows import choose
from sparring.evaluation.race import Entrants
from sparring.evaluation.survey import Survey
from sparring.threats import Ball
from sparring.threats.saving import through_jpeg, to_8_bits

JPEG_QUALITY = 90
_WIDEN = Pace(12, reach=0.7, softness=0.1)


class Saved(NamedTuple):
    rounded: Tensor  # each example at 8 bits
    holds_8bit: Tensor  # it is in the ball, and fools the model
    holds_jpeg: Tensor


def try_saving(
    entrants: Entrants, ball: Ball, examples: Tensor, fooled_as: Tensor, survey: Survey
) -> Saved:
    """Round each example. One that rounding undoes climbs on until its rounded form works."""
    x, goal, judge = entrants.x, entrants.goal, survey.judge
    rounded = to_8_bits(ball, x, examples)
    holds = judge.verdict(ball, x, rounded, goal, entrants.judged).fooled_as >= 0
    undone = (~holds & ball.contains(x, rounded)).nonzero()[:, 0]
    if len(undone) and survey.routes:
        onwards = goal.towards(fooled_as)
        state = State(torch.arange(len(x), device=x.device), x, onwards, entrants.keys, examples)
        attack = _Rounded(climb_for(ball, _WIDEN), ball, _WIDEN.steps)
        with survey.queries.meter.without_deadline():
            best = drive(attack, survey.routes[0].oracle, state.select(undone), stop_early=True)
        rounded[undone] = best.point
        own = entrants.select(undone)
        verdict = judge.verdict(ball, own.x, best.point, own.goal, own.judged)
        holds[undone] = verdict.fooled_as >= 0
    compressed = ball.within_reach(x, through_jpeg(choose(holds, rounded, examples), JPEG_QUALITY))
    return Saved(rounded, holds, judge.fooled(compressed, goal).fooled_as >= 0)


@dataclass(frozen=True)
class _Rounded(Stepper):
    """Another attack, of whose points the model only sees the 8-bit form."""

    inner: Stepper
    ball: Ball
    steps: int

    def softness(self, step: int) -> float | None:
        return self.inner.softness(step)

    def init(self, state: State) -> State:
        return self._shown(self.inner.init(state))

    def step(self, state: State, reading: Reading) -> State:
        return self._shown(self.inner.step(state.at(state.memory["unrounded"]), reading))

    def _shown(self, state: State) -> State:
        return state.at(to_8_bits(self.ball, state.x, state.point), unrounded=state.point)
