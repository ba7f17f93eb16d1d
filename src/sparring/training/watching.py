"""Following a classifier's training: averaged weights, held-out checks, and the best so far."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sparring.attacks.climb import Pace, climb_for
from sparring.attacks.driver import drive
from sparring.attacks.oracle import Meter, Oracle
from sparring.attacks.state import State
from sparring.attacks.stem import with_quick_stem
from sparring.core import randomness
from sparring.core.model import Model, device_of
from sparring.report.training_schema import Check
from sparring.tasks.classification import Goal, predict
from sparring.threats import Ball
from sparring.training.feeding import Feed
from sparring.training.loop import Losses
from sparring.training.recipes import WARM_UP

_PACE = Pace(10, softness=0.3)
_AVERAGED_SHARE = 0.03  # of the steps so far, over which the weights are averaged
_FEWEST_FOR_ALARM = 10  # images that held at the best check


@dataclass(kw_only=True)
class ClassifierWatcher:
    model: Model
    feed: Feed
    held_out: Sequence[int]
    ball: Ball  # of eps 0 for no attack
    steps: int
    hardens: bool  # if so the best weights are the most robust; if not, the most accurate
    average: bool
    patience: int | None
    on_check: Callable[[Check, str | None], None]  # with the alarm, if it raised one

    def __post_init__(self) -> None:
        self.checks: list[Check] = []
        self.collapsed_at: int | None = None
        self.best: dict[str, Tensor] = {}  # the weights at `kept_step`
        self.kept_step = 0
        self._shadow = copy.deepcopy(self.model).eval().requires_grad_(False)
        self._pairs: tuple[list[Tensor], list[Tensor]] | None = None  # the shadow's, the model's

    def after_step(self, step: int) -> None:
        if not self.average:
            return
        # Taken late, as the loop lays the weights out as it likes.
        self._pairs = self._pairs or self._lined_up()
        torch._foreach_lerp_(*self._pairs, 1 / (1 + _AVERAGED_SHARE * step))

    def check(self, step: int, losses: Losses) -> bool:
        if not self.average:
            self._shadow.load_state_dict(self.model.state_dict())
        clean, robust, answers = self._validate()
        measured = bool(self.ball.eps and self.held_out)
        check = Check(step=step, clean=clean, robust=robust if measured else None, losses=losses)
        alarm = None if self.collapsed_at is not None else self._alarm(check, answers)
        self.collapsed_at = step if alarm else self.collapsed_at
        self.checks.append(check)
        # Never the starting weights: those the user has.
        if not self.kept_step or self._merit(check) >= self._merit(self._kept):
            self.kept_step = step
            self.best = copy.deepcopy(self._shadow.network.state_dict())
        self.on_check(check, alarm)
        warm = WARM_UP * self.steps
        since = sum(each.step > max(self.kept_step, warm) for each in self.checks)
        return self.patience is None or since < self.patience

    def state_dict(self) -> dict[str, Any]:
        return {
            "checks": [check.model_dump() for check in self.checks],
            "collapsed_at": self.collapsed_at,
            "kept_step": self.kept_step,
            "best": self.best,
            "average": self._shadow.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.checks = [Check(**check) for check in state["checks"]]
        self.collapsed_at, self.kept_step = state["collapsed_at"], state["kept_step"]
        self.best = state["best"]
        self._shadow.load_state_dict(state["average"])

    @property
    def _kept(self) -> Check:
        return next(check for check in self.checks if check.step == self.kept_step)

    def _merit(self, check: Check) -> tuple[int, int]:
        return (check.robust or 0) if self.hardens else 0, check.clean

    def _alarm(self, check: Check, answers: int) -> str | None:
        if check.step <= WARM_UP * self.steps:
            return None
        best = self._kept.robust or 0
        if self.hardens and best >= _FEWEST_FOR_ALARM and (check.robust or 0) < best / 2:
            return f"held-out images that resist PGD fell from {best:,} to {check.robust:,}"
        if answers == 1 and len(self.held_out) - check.clean >= _FEWEST_FOR_ALARM:
            return "the model gives every held-out image the same class"
        return None

    def _validate(self) -> tuple[int, int, int]:
        """Held-out images that are right, and right under attack; and the classes answered."""
        ranks, device = self.feed.ranks, device_of(self.model)
        oracle = Oracle(with_quick_stem(self._shadow), Meter())
        clean = robust = 0
        answered = torch.zeros(len(self.model.classes) + 1)
        mine = torch.tensor(ranks.share(self.held_out), dtype=torch.int64)
        for positions in (
            mine.split(max(1, self.feed.batch_size // ranks.size)) if len(mine) else ()
        ):
            x, y = (each.to(device) for each in self.feed.pool.take(positions))
            prediction = predict(oracle.scores(x))
            answered[prediction.cpu()] = 1
            right = (prediction == y).nonzero()[:, 0]
            clean += len(right)
            if len(right) and self.ball.eps:
                keys = randomness.derive(positions.to(device), "validation")
                state = State(torch.arange(len(x), device=device), x, Goal(y), keys, x).select(
                    right
                )
                best = drive(climb_for(self.ball, _PACE), oracle, state, stop_early=True)
                robust += int((best.finite & ~best.success).sum())
        totals = ranks.total([clean, robust, *answered.tolist()])
        return int(totals[0]), int(totals[1]), sum(map(bool, totals[2:]))

    def _lined_up(self) -> tuple[list[Tensor], list[Tensor]]:
        own, trained = (
            self._shadow.state_dict(keep_vars=True),
            self.model.state_dict(keep_vars=True),
        )
        floats = {own[n]: t.detach() for n, t in trained.items() if t.is_floating_point()}
        for tensor, source in floats.items():
            tensor.data = torch.empty_like(source).copy_(tensor)
        return list(floats), list(floats.values())
