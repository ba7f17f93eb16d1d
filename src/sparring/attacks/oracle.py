"""The one way in which attacks reach a model: in slices that fit in memory, and counted."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from sparring.attacks.smoothing import Smoothing
from sparring.core.errors import is_out_of_memory
from sparring.tasks.goal import Goal, Objective

T = TypeVar("T")

# Scores move by a few roundings with the batch size, so a win must be wider than that.
_ROUNDING = 4e-6
_NUDGE = 1e-6  # of the way to grey: enough to leave a wall of [0, 1] in float32


class OutOfTime(Exception):
    """The meter's deadline has passed."""


@dataclass
class Meter:
    """The passes spent so far, and the limits on spending more."""

    batch_size: int | None = None  # halved whenever memory runs out
    deadline: float = math.inf  # on `time.monotonic`
    forward: int = 0
    backward: int = 0
    on_pass: Callable[[], None] | None = None

    @contextmanager
    def without_deadline(self) -> Iterator[None]:
        deadline, self.deadline = self.deadline, math.inf
        try:
            yield
        finally:
            self.deadline = deadline

    def count_forward(self, images: int) -> None:
        self.forward += images

    def in_slices(self, rows: int, work: Callable[[slice], T]) -> list[T]:
        """Do `work` on even slices of `rows`, none larger than the batch size."""
        results: list[T] = []
        start = 0
        while start < rows or not results:
            left = rows - start
            size = math.ceil(left / math.ceil(left / (self.batch_size or left))) if left else 0
            try:
                results.append(work(slice(start, start + size)))
                start += size
            except Exception as error:
                if size <= 1 or not is_out_of_memory(error):
                    raise
                self.batch_size = size // 2
            if self.on_pass:
                self.on_pass()
        return results


class Reading(NamedTuple):
    """What the model said about each row."""

    scores: Tensor  # N x classes
    value: Tensor  # the objective; -inf where the output was NaN
    success: Tensor  # the goal is clearly reached: a hint, as only the user's model gives verdicts
    gradient: Tensor  # of the objective, always finite; N x 0 if none was asked for


class Oracle:
    def __init__(
        self,
        model: Callable[[Tensor], Tensor],
        meter: Meter | None = None,
        *,
        draws: int = 1,
        surrogate: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`draws` above 1 averages scores and gradients over a random model's draws.

        With a `surrogate`, the scores are the model's and the gradients are the surrogate's.
        """
        self.model = model
        self.meter = meter or Meter()
        self.draws = draws
        self._surrogate = surrogate and Oracle(surrogate, self.meter)
        self.met_bad_gradient = False  # NaN or infinite, at a finite output

    def scores(self, point: Tensor) -> Tensor:
        """One draw of the model's scores. A verdict needs these, so no deadline applies."""

        def work(rows: slice) -> Tensor:
            scores = self.model(point[rows].clone())  # a model may write into its input
            self.meter.forward += len(scores)
            return scores

        with torch.no_grad():
            return _joined(self.meter.in_slices(len(point), work))

    def read(
        self, point: Tensor, goal: Goal, objective: Objective, softness: float | None = None
    ) -> Reading:
        """Scores and objective at each point; with a `softness` (0 is exact), the gradient too."""

        def work(rows: slice) -> tuple[Tensor, ...]:
            if time.monotonic() > self.meter.deadline:
                raise OutOfTime
            return self._read(point[rows], goal.select(rows), objective, softness)

        def draw() -> list[Tensor]:
            slices = self.meter.in_slices(len(point), work)
            return [_joined(parts) for parts in zip(*slices, strict=True)]

        totals = draw()
        for count in range(2, self.draws + 1):
            totals = [mean.lerp(new, 1 / count) for mean, new in zip(totals, draw(), strict=True)]
        scores, value, gradient = totals
        success = goal.lead(scores) > scores.flatten(1).amax(1).abs_().mul_(
            _ROUNDING
        )  # false for NaN
        return Reading(scores, value.nan_to_num(-math.inf, neginf=-math.inf), success, gradient)

    def _read(
        self,
        point: Tensor,
        goal: Goal,
        objective: Objective,
        softness: float | None,
        nudged: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        if self._surrogate and softness is not None:
            scores, value, _ = self._read(point, goal, objective, None)
            nearest = goal.aimed(goal.margins(scores).argmax(1)) if goal.aim is None else goal
            return scores, value, self._surrogate._read(point, nearest, objective, softness)[2]
        with torch.set_grad_enabled(softness is not None):
            point = point.detach().requires_grad_(softness is not None)
            given = point.clone()
            with Smoothing(softness, len(point)) if softness else nullcontext():
                scores = self.model(given)
            self.meter.forward += len(point)
            value = objective(scores, goal)
        if softness is None:
            return scores, value, point.new_empty(len(point), 0)
        if not value.requires_grad:
            return scores, value, torch.zeros_like(point)

        if nudged:
            clean_each_step(value)
        (gradient,) = torch.autograd.grad(
            value, point, torch.ones_like(value), materialize_grads=True
        )
        self.meter.backward += len(point)
        if not math.isfinite(gradient.sum()):
            spoilt = value.isfinite() & ~gradient.flatten(1).isfinite().all(1)
            if spoilt.any() and not nudged:
                # A root at a pixel of exactly 0 has no slope, though there is one just beside it.
                self.met_bad_gradient = True
                beside = point + _NUDGE * (0.5 - point)
                mended = self._read(beside, goal, objective, softness, nudged=True)[2]
                gradient = gradient.where(gradient.isfinite(), mended)
            gradient = gradient.nan_to_num(0, 0, 0)
        return scores.detach(), value.detach(), gradient.contiguous()


def clean_each_step(value: Tensor) -> None:
    """Zero a NaN or infinite gradient where it arises, before it spreads to sound paths."""

    def clean(gradients: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
        return tuple(None if g is None else g.nan_to_num(0, 0, 0) for g in gradients)

    seen, waiting = set(), [value.grad_fn]
    while waiting:
        step = waiting.pop()
        if step is not None and step not in seen and step.next_functions:
            seen.add(step)
            step.register_hook(clean)
            waiting += [earlier for earlier, _ in step.next_functions]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))
