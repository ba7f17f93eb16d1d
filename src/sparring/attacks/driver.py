"""The loop that runs every attack. It owns stopping and the best point so far."""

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


def drive(attack: Stepper, oracle: Oracle, state: State, *, stop_early: bool | Tensor) -> Best:
    """Run the attack on every row of `state`.

    When a row succeeds and `stop_early` holds for it, all of its owner's rows leave the batch.
    """
    state = attack.init(state)
    active = torch.arange(len(state), device=state.x.device)  # the caller's number for each row
    may_stop = torch.as_tensor(stop_early, device=active.device).expand(len(state))
    best: Best | None = None
    while True:
        last = state.step == attack.steps
        softness = None if last else attack.softness(state.step)
        reading = oracle.read(state.point, state.goal, attack.objective, softness)
        finite = reading.scores.amax(1).isfinite()
        seen = Best(
            state.point, reading.scores, attack.merit(state, reading), reading.success, finite
        )
        if best is None:
            best = Best(*(tensor.clone() for tensor in seen))
        else:
            _keep_better(best, seen, active)
        if last:
            return best

        if (done := reading.success & may_stop).any():
            keep = (~torch.isin(state.owner, state.owner[done])).nonzero()[:, 0]
            if not len(keep):
                return best
            reading = Reading(*(tensor[keep] for tensor in reading))
            state, active, may_stop = state.select(keep), active[keep], may_stop[keep]
        state = attack.step(state, reading)


def walk(attack: Stepper, oracle: Oracle, state: State) -> Tensor:
    """The attack's last point, which the model is not asked about. Training wants no more."""
    state = attack.init(state)
    while state.step < attack.steps:
        softness = attack.softness(state.step)
        state = attack.step(state, oracle.read(state.point, state.goal, attack.objective, softness))
    return state.point


def _keep_better(best: Best, seen: Best, active: Tensor) -> None:
    alike = seen.success == best.success[active]
    better = torch.where(alike, seen.merit > best.merit[active], seen.success).nonzero()[:, 0]
    rows = active[better]
    for kept, new in zip(best[:-1], seen[:-1], strict=True):
        kept.index_copy_(0, rows, new.index_select(0, better))
    if not seen.finite.all():
        best.finite[active[~seen.finite]] = False
