"""Whether an example survives being saved: as 8-bit pixels, and as JPEG."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.attacks.ascent import Schedule, ascent_for
from sparring.attacks.driver import drive
from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core.rows import choose
from sparring.search.diagnosis import Diagnosis
from sparring.search.problem import Originals
from sparring.threats import Ball
from sparring.threats.saving import has_room, through_jpeg, to_8_bits

JPEG_QUALITY = 90
_WIDEN = Schedule(12, reach=0.7, softness=0.1)


class Saved(NamedTuple):
    rounded: Tensor  # each example at 8 bits
    holds_8bit: Tensor  # it is in the ball, and fools the model
    holds_jpeg: Tensor


def try_saving(
    originals: Originals, ball: Ball, examples: Tensor, fooled_as: Tensor, diagnosis: Diagnosis
) -> Saved:
    """Round each example. One that rounding undoes climbs on until its rounded form works."""
    x, goal, judge = originals.x, originals.goal, diagnosis.judge
    rounded = to_8_bits(ball, x, examples)
    holds = judge.verdict(ball, x, rounded, goal, originals.judged).fooled_as >= 0
    undone = (~holds & ball.contains(x, rounded) & has_room(ball, x)).nonzero()[:, 0]
    if len(undone) and diagnosis.routes:
        onwards = goal.towards(fooled_as)
        state = State(torch.arange(len(x), device=x.device), x, onwards, originals.keys, examples)
        attack = _Rounded(ascent_for(ball, _WIDEN), ball, _WIDEN.steps)
        with diagnosis.queries.meter.without_deadline():
            best = drive(attack, diagnosis.routes[0].oracle, state.select(undone), stop_early=True)
        rounded[undone] = best.point
        own = originals.select(undone)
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
