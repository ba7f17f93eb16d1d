"""Following a model's training: averaged weights, held-out checks, and the best so far."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from sparring.attacks.climb import Pace, climb_for
from sparring.attacks.driver import drive
from sparring.attacks.oracle import Meter, Oracle
from sparring.attacks.state import State
from sparring.attacks.stem import with_quick_stem
from sparring.core import randomness
from sparring.core.model import Model, device_of
from sparring.core.modes import in_mode, loading_weights, set_mode
from sparring.report.training_schema import Check
from sparring.tasks.classification import Goal, predict
from sparring.threats import Ball
from sparring.training.feeding import Feed
from sparring.training.loop import Losses
from sparring.training.provable import Yardstick
from sparring.training.recipes import WARM_UP

_PACE = Pace(10, softness=0.3)
_AVERAGED_SHARE = 0.03  # of the steps so far, over which the weights are averaged
_FEWEST_FOR_ALARM = 10  # images that held at the best check


class Merit(NamedTuple):
    """Compared in this order."""

    # One class for every image is robust on all of that class, and yet worth nothing.
    varied: bool
    robust: float
    clean: float


@dataclass(kw_only=True)
class ModelWatcher(ABC):
    model: Model
    feed: Feed
    held_out: Sequence[int]
    ball: Ball  # of eps 0 for no attack
    steps: int
    hardens: bool  # if so the best weights are the most robust; if not, the most accurate
    average: bool
    patience: int | None
    on_check: Callable[[Check, str | None], None]  # with the alarm, if it raised one
    yardstick: Yardstick | None = None  # the recipe's own, by which the best weights are chosen

    def __post_init__(self) -> None:
        self._warm = self.steps * (self.yardstick.warm_up if self.yardstick else WARM_UP)
        self.checks: list[Check] = []
        self.collapsed_at: int | None = None
        self.best: dict[str, Tensor] = {}  # the weights at `kept_step`
        self.kept_step = 0
        self._merit = Merit(False, 0, 0)  # of those weights
        self._improved_at = 0  # the first check of that merit; a tie moves only `kept_step`
        self._averaged = _fit_to_average(self.model) if self.average else []
        self._shadow = copy.deepcopy(self.model).requires_grad_(False)
        set_mode(self._shadow, True)  # between checks, so that its weights mean what the model's do
        self._pairs: tuple[list[Tensor], list[Tensor]] | None = None  # the shadow's, the model's

    def after_step(self, step: int) -> None:
        if not self._averaged:
            return
        # Taken late, as the loop lays the weights out as it likes.
        self._pairs = self._pairs or self._lined_up()
        torch._foreach_lerp_(*self._pairs, 1 / (1 + _AVERAGED_SHARE * step))

    def check(self, step: int, losses: Losses) -> bool:
        latest, means = self.model.state_dict(), self._shadow.state_dict()
        latest.update({name: means[name] for name in self._averaged})
        self._shadow.load_state_dict(latest)
        with in_mode(self._shadow, False):
            merit, fields = self._examine()
        check = Check(step=step, losses=losses, **fields)
        is_watched = self.collapsed_at is None and step > self._warm
        alarm = self._alarm(merit) if is_watched else None
        self.collapsed_at = step if alarm else self.collapsed_at
        self.checks.append(check)
        # Never the starting weights: those the user has.
        if not self.kept_step or merit > self._merit:
            self._merit, self._improved_at = merit, step
        if merit == self._merit:
            self.kept_step = step
            self.best = copy.deepcopy(self._shadow.network.state_dict())
        self.on_check(check, alarm)
        since = sum(each.step > max(self._improved_at, self._warm) for each in self.checks)
        return self.patience is None or since < self.patience

    def state_dict(self) -> dict[str, Any]:
        return {
            "checks": [check.model_dump() for check in self.checks],
            "collapsed_at": self.collapsed_at,
            "kept_step": self.kept_step,
            "merit": list(self._merit),
            "improved_at": self._improved_at,
            "best": self.best,
            "average": self._shadow.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.checks = [Check(**check) for check in state["checks"]]
        self.collapsed_at, self.kept_step = state["collapsed_at"], state["kept_step"]
        self._merit, self._improved_at = Merit(*state["merit"]), state["improved_at"]
        self.best = state["best"]
        self._shadow.load_state_dict(state["average"])

    def finish(self) -> None:
        """Give the model its best weights."""
        with loading_weights(self.model):
            self.model.network.load_state_dict(self.best)

    @abstractmethod
    def _examine(self) -> tuple[Merit, dict[str, Any]]:
        """The averaged weights on the held-out images: their merit, and a `Check`'s fields."""

    @abstractmethod
    def _alarm(self, merit: Merit) -> str | None:
        """Why training seems to have collapsed, if it does."""

    def _lined_up(self) -> tuple[list[Tensor], list[Tensor]]:
        own, trained = (
            self._shadow.state_dict(keep_vars=True),
            self.model.state_dict(keep_vars=True),
        )
        floats = {own[name]: trained[name].detach() for name in self._averaged}
        for tensor, source in floats.items():
            tensor.data = torch.empty_like(source).copy_(tensor)
        return list(floats), list(floats.values())


class ClassifierWatcher(ModelWatcher):
    def _examine(self) -> tuple[Merit, dict[str, Any]]:
        clean, robust, passed, varied = self._validate()
        fields = {"clean": clean, "robust": robust if self.ball.eps and self.held_out else None}
        if self.yardstick and self.held_out:
            fields[self.yardstick.field] = passed
        return Merit(varied, passed if self.yardstick else robust * self.hardens, clean), fields

    def _alarm(self, merit: Merit) -> str | None:
        best = self._merit.robust if self._merit.varied else 0
        if best >= _FEWEST_FOR_ALARM and merit.robust < best / 2:
            words = self.yardstick.words if self.yardstick else "resist PGD"
            return f"held-out images that {words} fell from {best:,} to {merit.robust:,}"
        return None if merit.varied else "the model gives every held-out image the same class"

    def _validate(self) -> tuple[int, int, int, bool]:
        """Held-out images that are right, right under attack, and pass the yardstick.

        Last comes whether the answers vary, which they need not where the labels do not.
        """
        ranks, device = self.feed.ranks, device_of(self.model)
        oracle = Oracle(with_quick_stem(self._shadow), Meter())
        clean = robust = passed = 0
        seen = torch.zeros(2, len(self.model.classes) + 1)  # among the answers, and the labels
        mine = torch.tensor(ranks.share(self.held_out), dtype=torch.int64)
        for positions in (
            mine.split(max(1, self.feed.batch_size // ranks.size)) if len(mine) else ()
        ):
            x, y = (each.to(device) for each in self.feed.pool.take(positions))
            prediction = predict(oracle.scores(x))
            seen[0, prediction.cpu()] = seen[1, y.cpu()] = 1
            right = (prediction == y).nonzero()[:, 0]
            clean += len(right)
            keys = randomness.derive(positions.to(device), "validation")
            if self.yardstick:
                with torch.no_grad():
                    passed += int(self.yardstick.passes(self._shadow, x, y, keys).sum())
            if len(right) and self.ball.eps:
                state = State(torch.arange(len(x), device=device), x, Goal(y), keys, x).select(
                    right
                )
                best = drive(climb_for(self.ball, _PACE), oracle, state, stop_early=True)
                robust += int((best.finite & ~best.success).sum())
        totals = ranks.total([clean, robust, passed, *seen.flatten().tolist()])
        answers, labels = torch.tensor(totals[3:]).view_as(seen).count_nonzero(1).tolist()
        return int(totals[0]), int(totals[1]), int(totals[2]), answers > 1 or labels < 2


def _fit_to_average(model: Model) -> list[str]:
    """The names of the weights and of BatchNorm's statistics, which all change in place.

    Any other buffer may be a count, a mask, or replaced at each step, and is taken as it stands.
    """
    norms = [part for part in model.modules() if isinstance(part, _NormBase)]
    statistics = {id(buffer) for part in norms for buffer in (part.running_mean, part.running_var)}
    return [
        name
        for name, value in model.state_dict(keep_vars=True).items()
        if isinstance(value, Tensor)
        and (isinstance(value, nn.Parameter) or id(value) in statistics)
        and value.is_floating_point()
        and value.isfinite().all()
    ]
