"""Following a model's training: averaged weights, held-out checks, and the best so far."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from sparring.attacks.ascent import Schedule, ascent_for
from sparring.attacks.driver import drive, walk
from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.attacks.stem import with_quick_stem
from sparring.core import randomness
from sparring.core.borrowing import deterministic_cudnn
from sparring.core.model import Model, device_of
from sparring.core.modes import in_mode, loading_weights, set_mode
from sparring.core.stats import Stats
from sparring.data.training_pool import Pool
from sparring.tasks.goal import Goal, loss
from sparring.tasks.task import Task, measured, metrics_of
from sparring.threats import Ball
from sparring.training.feeding import Feed
from sparring.training.loop import Losses
from sparring.training.provable import ProofMetric
from sparring.training.recipes import WARM_UP
from sparring.training.record import Check

_ATTACK, _GRADED_ATTACK = Schedule(10, softness=0.3), Schedule(4, reach=1.0, softness=0.3)
_AVERAGED_SHARE = 0.03  # of the steps so far, over which the weights are averaged
_FEWEST_FOR_ALARM = 10  # images that held at the best check
_LEAST_FOR_ALARM = 0.2  # or a graded task's own figure there


class CheckScore(NamedTuple):
    """Compared in this order."""

    # One class for every image is robust on all of that class, and yet worth nothing.
    varied: bool
    robust: float
    clean: float


@dataclass(kw_only=True)
class ModelWatcher:
    model: Model
    feed: Feed
    pool: Pool
    held_out: Sequence[int]  # positions in that
    ball: Ball  # of eps 0 for no attack
    steps: int
    hardens: bool  # if so the best weights are the most robust; if not, the most accurate
    average: bool
    patience: int | None
    on_check: Callable[[Check, str | None], None]  # with the alarm, if it raised one
    proof_metric: ProofMetric | None = None  # the recipe's own, to choose the best weights by

    def __post_init__(self) -> None:
        self._warm = self.steps * (self.proof_metric.warm_up if self.proof_metric else WARM_UP)
        self.checks: list[Check] = []
        self.collapsed_at: int | None = None
        self.best: dict[str, Tensor] = {}  # the weights at `kept_step`
        self.kept_step = 0
        self._merit = CheckScore(False, 0, 0)  # of those weights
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
        alarm = self._alarm(merit, step) if is_watched else None
        self.collapsed_at = step if alarm else self.collapsed_at
        self.checks.append(check)
        # Never the starting weights: those the user has.
        if not self.kept_step or merit > self._merit:
            self._merit, self._improved_at = merit, step
            self.collapsed_at = step if alarm else None  # it may have recovered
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
        self._merit, self._improved_at = CheckScore(*state["merit"]), state["improved_at"]
        self.best = state["best"]
        self._shadow.load_state_dict(state["average"])

    def finish(self) -> None:
        """Give the model its best weights."""
        with loading_weights(self.model):
            self.model.network.load_state_dict(self.best)
        with in_mode(self.model, False), deterministic_cudnn():
            held_out = (each[-2:] for each in self._batches(Oracle(self.model)))
            self.model.task.calibrate(self.model.network, held_out, self.feed.ranks.summed)

    def _lined_up(self) -> tuple[list[Tensor], list[Tensor]]:
        own, trained = (
            self._shadow.state_dict(keep_vars=True),
            self.model.state_dict(keep_vars=True),
        )
        floats = {own[name]: trained[name].detach() for name in self._averaged}
        for tensor, source in floats.items():
            tensor.data = torch.empty_like(source).copy_(tensor)
        return list(floats), list(floats.values())

    def _examine(self) -> tuple[CheckScore, dict[str, Any]]:
        """The averaged weights on the held-out images: their merit, and a `Check`'s fields."""
        task, stats = self.model.task, self.feed.ranks.summed(self._validate())
        clean, attacked = stats.within("clean"), stats.within("attacked")
        metrics = {
            "metrics": metrics_of(task, clean),
            "attacked_metrics": metrics_of(task, attacked),
        }
        if (figure := task.merit(clean)) is not None:
            merit = CheckScore(True, task.merit(attacked) or 0, figure)
            return merit, {"clean": 0, "robust": None, **metrics}
        right, held, passed = stats["right"], stats["held"], stats["passed"]
        robust = held if self.ball.eps and self.held_out else None
        fields: dict[str, Any] = {"clean": right, "robust": robust, **metrics}
        if self.proof_metric and self.held_out:
            fields[self.proof_metric.field] = passed
        # The answers need not vary where the labels do not.
        varied = len(stats.within("answer")) > 1 or len(stats.within("label")) < 2
        return CheckScore(
            varied, passed if self.proof_metric else held * self.hardens, right
        ), fields

    def _alarm(self, merit: CheckScore, step: int) -> str | None:
        """Why training seems to have collapsed, if it does."""
        if isinstance(best := self._merit.clean, float):
            collapsed = best >= _LEAST_FOR_ALARM and merit.clean < best / 2
            return (
                f"the held-out score fell from {best:.2f} to {merit.clean:.2f}"
                if collapsed
                else None
            )
        best = self._merit.robust if self._merit.varied else 0
        if best >= _FEWEST_FOR_ALARM and merit.robust < best / 2:
            words = self.proof_metric.words if self.proof_metric else "resist PGD"
            return f"held-out images that {words} fell from {best:,} to {merit.robust:,}"
        # A new network may give one class at first, which is no collapse unless it ends so.
        is_late = (self.kept_step and self._merit.varied) or step == self.steps
        is_stuck = is_late and not merit.varied and len(self.held_out) >= _FEWEST_FOR_ALARM
        return "the model gives every held-out image the same class" if is_stuck else None

    def _validate(self) -> Stats:
        """Of this rank's held-out images."""
        task, stats = self.model.task, Stats()
        is_measured = task.graded or type(task).merit is not Task.merit
        oracle = Oracle(with_quick_stem(self._shadow), Meter())
        for x, keys, outputs, goal in self._batches(oracle):
            label, answer = goal.marks(outputs)
            stats.add(dict.fromkeys(map(str, answer.tolist()), 1), "answer")
            stats.add(dict.fromkeys(map(str, label.tolist()), 1), "label")
            right = label == answer
            stats["right"] += int(right.sum())
            if self.proof_metric:
                with torch.no_grad():
                    passed = self.proof_metric.passes(self._shadow, x, goal.label, keys)
                stats["passed"] += int(passed.sum())
            state = State(torch.arange(len(x), device=x.device), x, goal, keys, x)
            versions = {"clean": outputs} if is_measured else {}
            if is_measured and self.hardens:
                points = walk(ascent_for(self.ball, _GRADED_ATTACK, loss), oracle, state)
                versions["attacked"] = oracle.scores(points)
                stats["held"] += int(
                    (right & (goal.answers(versions["attacked"]) == goal.expected())).sum()
                )
            elif not is_measured and self.ball.eps and right.any():
                state = state.select(right.nonzero()[:, 0])
                best = drive(ascent_for(self.ball, _ATTACK), oracle, state, stop_early=True)
                stats["held"] += int((best.finite & ~best.success).sum())
            for name, each in versions.items():
                for own in measured(task, each, goal):
                    stats.add(own, name)
        return stats

    def _batches(self, oracle: Oracle) -> Iterator[tuple[Tensor, Tensor, Tensor, Goal]]:
        """This rank's held-out images, with their keys, outputs and goal."""
        ranks, device = self.feed.ranks, device_of(self.model)
        task = self.model.task.among(
            self.pool.images.every(), lambda x: oracle.scores(x.to(device))
        )
        mine = torch.tensor(ranks.share(self.held_out), dtype=torch.int64)
        for positions in (
            mine.split(max(1, self.feed.batch_size // ranks.size)) if len(mine) else ()
        ):
            x, y = (each.to(device) for each in self.pool.take(positions))
            keys, outputs = randomness.derive(positions.to(device), "validation"), oracle.scores(x)
            yield x, keys, outputs, task.goal(y, outputs)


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
