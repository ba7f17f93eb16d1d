"""The loop that runs every attack. It owns stopping and the best point so far."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.oracle import Oracle, Reading
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.attacks.stream import may_poll
from sparring.core.rows import choose, on_device


class Best(NamedTuple):
    """Each row's best point: a success if there was one, and of the highest merit."""

    point: Tensor
    scores: Tensor
    merit: Tensor
    success: Tensor
    finite: Tensor  # whether all of the row's outputs were, not only the best


@dataclass
class AttackRun:
    """An attack under way. It holds only tensors, so it can pause and go on elsewhere.

    A row's best point is fixed on the step at which its image falls, however much later the host
    learns of that and drops the row. So the result does not depend on when the device is read.
    """

    state: State
    active: Tensor  # the caller's number for each row
    may_stop: Tensor
    ended: Tensor  # rows whose image has fallen
    image: Tensor  # for each row, its owner's number from 0
    best: Best | None = None  # of the active rows
    results: Best | None = None  # of all rows, once some are dropped

    @classmethod
    def begin(cls, attack: Stepper, state: State, stop_early: bool | Tensor) -> "AttackRun":
        state = attack.init(state)
        active = torch.arange(len(state), device=state.x.device)
        ended = torch.zeros_like(active, dtype=torch.bool)
        image = torch.searchsorted(state.owner.sort().values, state.owner.contiguous())
        return cls(state, active, ended | stop_early, ended, image)

    def advance(self, attack: Stepper, oracle: Oracle) -> Best | None:
        """Ask the model once, and take a step. It returns the result once the attack has ended."""
        state, meter = self.state, oracle.meter
        last = state.step == attack.steps
        softness = None if last else attack.softness(state.step)
        reading = oracle.read(state.point, state.goal, attack.objective, softness)
        finite = reading.scores.flatten(1).amax(1).isfinite()
        merit = attack.merit(state, reading)
        seen = Best(state.point, reading.scores, merit, reading.success, finite)
        self.best = seen if self.best is None else _better(self.best, seen, self.ended)
        if last:
            return self._all_rows(self.best)

        fell = (reading.success & self.may_stop).int()
        self.ended = (
            self.ended
            | (fell.new_zeros(self._rows).index_add_(0, self.image, fell) > 0)[self.image]
        )
        if may_poll(meter) and (ended := meter.read(self.ended)[0]).any():
            self.results = self._all_rows(self.best)
            if ended.all():
                return self.results
            keep = on_device(np.flatnonzero(~ended), self.active)
            reading, state = Reading(*(each[keep] for each in reading)), state.select(keep)
            self.best = Best(*(each[keep] for each in self.best))
            self.active, self.may_stop = self.active[keep], self.may_stop[keep]
            self.ended, self.image = self.ended[keep], self.image[keep]
        self.state = attack.step(state, reading)
        return None

    @property
    def _rows(self) -> int:
        return len(self.active if self.results is None else self.results.merit)

    def _all_rows(self, best: Best) -> Best:
        if self.results is None:
            return Best(*(each.clone() for each in best))
        for kept, own in zip(self.results, best, strict=True):
            kept.index_copy_(0, self.active, own)
        return self.results


def drive(attack: Stepper, oracle: Oracle, state: State, *, stop_early: bool | Tensor) -> Best:
    """Run the attack on every row of `state`.

    When a row succeeds and `stop_early` holds for it, all of its owner's rows leave the batch.
    """
    run = AttackRun.begin(attack, state, stop_early)
    while (best := run.advance(attack, oracle)) is None:
        pass
    return best


def walk(attack: Stepper, oracle: Oracle, state: State) -> Tensor:
    """The attack's last point, which the model is not asked about. Training wants no more."""
    return walk_on(attack, oracle, attack.init(state), attack.steps).point


def walk_on(
    attack: Stepper, oracle: Oracle, state: State, until: int, *, judged: bool = True
) -> State:
    while state.step < until:
        softness = attack.softness(state.step)
        reading = oracle.read(state.point, state.goal, attack.objective, softness, judged=judged)
        state = attack.step(state, reading)
    return state


def _better(best: Best, seen: Best, ended: Tensor) -> Best:
    alike = seen.success == best.success
    better = torch.where(alike, seen.merit > best.merit, seen.success) & ~ended
    point, scores, merit, success = (
        choose(better, new, kept) for kept, new in zip(best[:-1], seen[:-1], strict=True)
    )
    return Best(point, scores, merit, success, best.finite & (seen.finite | ended))
