"""The loop that runs every attack. It owns stopping and the best point so far."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.attacks.oracle import Oracle, Reading
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper


class Best(NamedTuple):
    """Each row's best point: a success if there was one, and of the highest merit."""

    point: Tensor
    scores: Tensor
    merit: Tensor
    success: Tensor
    finite: Tensor  # whether all of the row's outputs were, not only the best


@dataclass
class AttackRun:
    """An attack under way. It holds only tensors, so it can pause and go on elsewhere."""

    state: State
    active: Tensor  # the caller's number for each row
    may_stop: Tensor
    best: Best | None = None

    @classmethod
    def begin(cls, attack: Stepper, state: State, stop_early: bool | Tensor) -> "AttackRun":
        state = attack.init(state)
        active = torch.arange(len(state), device=state.x.device)
        may_stop = torch.as_tensor(stop_early, device=active.device).expand(len(state))
        return cls(state, active, may_stop)

    def advance(self, attack: Stepper, oracle: Oracle) -> Best | None:
        """Ask the model once, and take a step. It returns the result once the attack has ended."""
        state = self.state
        last = state.step == attack.steps
        softness = None if last else attack.softness(state.step)
        reading = oracle.read(state.point, state.goal, attack.objective, softness)
        finite = reading.scores.flatten(1).amax(1).isfinite()
        seen = Best(
            state.point, reading.scores, attack.merit(state, reading), reading.success, finite
        )
        if self.best is None:
            self.best = Best(*(tensor.clone() for tensor in seen))
        else:
            _keep_better(self.best, seen, self.active)
        if last:
            return self.best

        if (done := reading.success & self.may_stop).any():
            keep = (~torch.isin(state.owner, state.owner[done])).nonzero()[:, 0]
            if not len(keep):
                return self.best
            reading, state = Reading(*(tensor[keep] for tensor in reading)), state.select(keep)
            self.active, self.may_stop = self.active[keep], self.may_stop[keep]
        self.state = attack.step(state, reading)
        return None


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


def walk_on(attack: Stepper, oracle: Oracle, state: State, until: int) -> State:
    while state.step < until:
        softness = attack.softness(state.step)
        state = attack.step(state, oracle.read(state.point, state.goal, attack.objective, softness))
    return state


def _keep_better(best: Best, seen: Best, active: Tensor) -> None:
    alike = seen.success == best.success[active]
    better = torch.where(alike, seen.merit > best.merit[active], seen.success).nonzero()[:, 0]
    rows = active[better]
    for kept, new in zip(best[:-1], seen[:-1], strict=True):
        kept.index_copy_(0, rows, new.index_select(0, better))
    if not seen.finite.all():
        best.finite[active[~seen.finite]] = False
