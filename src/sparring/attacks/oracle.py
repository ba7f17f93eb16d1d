"""The one way in which attacks reach a model: in batches that fit in memory, and counted."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.attacks.meter import Meter
from sparring.attacks.smoothing import RowsNotFirstError, Smoothing
from sparring.attacks.stream import Answer, Kind, Question, ask
from sparring.tasks.goal import Goal, Objective

# Scores move by a few roundings with the batch size, so a win must be wider than that.
_ROUNDING = 4e-6
_NUDGE = 1e-6  # of the way to grey: enough to leave a wall of [0, 1] in float32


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
        surrogate: "Oracle | None" = None,
    ) -> None:
        """`draws` above 1 averages scores and gradients over a random model's draws.

        With a `surrogate`, the scores are the model's and the gradients are the surrogate's.
        """
        self.model = model
        self.meter = meter or Meter()
        self.draws = draws
        self._surrogate = surrogate
        self.met_bad_gradient = False  # NaN or infinite, at a finite output
        # Looking for those takes a read. While this is a tensor, they are only noted in it.
        self.unchecked: Tensor | None = None
        self._mixes = True  # whether rows of one call can differ in softness

    def scores(self, point: Tensor) -> Tensor:
        """One draw of the model's scores. A verdict needs these, so no deadline applies."""
        return ask(self.meter, Question(point), self._scored, Kind(self), math.inf)[0]

    def read(
        self,
        point: Tensor,
        goal: Goal,
        objective: Objective,
        softness: float | None = None,
        *,
        judged: bool = True,
    ) -> Reading:
        """Scores and objective at each point; with a `softness` (0 is exact), the gradient too.

        Unless it is `judged`, no point is a success, which saves finding the goal's lead.
        """

        def draw() -> Answer:
            deadline = self.meter.deadline
            if softness is None:
                (scores,) = ask(self.meter, Question(point), self._scored, Kind(self), deadline)
                return scores, objective(scores, goal), point.new_empty(len(point), 0)
            kind = Kind(self, "smoothed" if softness and self._mixes else softness)
            question = Question(point, goal, objective, softness)
            return ask(self.meter, question, self._differentiated, kind, deadline)

        totals = draw()
        for count in range(2, self.draws + 1):
            totals = tuple(
                old.lerp(new, 1 / count) for old, new in zip(totals, draw(), strict=True)
            )
        scores, value, gradient = totals
        noise = scores.flatten(1).amax(1).abs_().mul_(_ROUNDING)
        success = (goal.lead(scores) if judged else noise) > noise  # false for NaN
        return Reading(scores, value.nan_to_num(-math.inf, neginf=-math.inf), success, gradient)

    def _scored(self, questions: Sequence[Question]) -> list[Answer]:
        with torch.no_grad():  # on a copy, as a model may write into its input
            scores = self.model(torch.cat([each.point for each in questions]))
        self.meter.forward += len(scores)
        return _divided(questions, scores)

    def _differentiated(self, questions: Sequence[Question]) -> list[Answer]:
        if self._surrogate:
            return self._transferred(questions, self._surrogate)
        try:
            return _divided(questions, *self._gradient(questions))
        except RowsNotFirstError:
            self._mixes = False
            return [self._gradient([each]) for each in questions]

    def _transferred(self, questions: Sequence[Question], surrogate: "Oracle") -> list[Answer]:
        own, aimed = [], []
        for question, (scores,) in zip(questions, self._scored(questions), strict=True):
            goal = question.goal
            own.append((scores, _value(question, scores)))
            if goal and goal.aim is None:
                goal = goal.aimed(goal.margins(scores).argmax(1))
            aimed.append(question._replace(goal=goal))
        theirs = surrogate._differentiated(aimed)
        return [(*mine, answer[2]) for mine, answer in zip(own, theirs, strict=True)]

    def _gradient(self, questions: Sequence[Question], *, nudged: bool = False) -> Answer:
        """The scores, the objective and its gradient, for all the questions' rows."""
        point = _joined([each.point for each in questions]).detach()
        if nudged:
            point = point + _NUDGE * (0.5 - point)
        softness = [(each.softness or questions[0].softness, len(each.point)) for each in questions]
        with torch.enable_grad():
            given = point.requires_grad_().clone()
            with Smoothing.of_parts(softness, point.device) if softness[0][0] else nullcontext():
                scores = self.model(given)
            self.meter.forward += len(point)
            parts = zip(questions, _divided(questions, scores), strict=True)
            value = _joined([_value(question, own) for question, (own,) in parts])
        if not value.requires_grad:
            return scores.detach(), value, torch.zeros_like(point)

        if nudged:
            clean_each_step(value)
        (gradient,) = torch.autograd.grad(
            value, point, torch.ones_like(value), materialize_grads=True
        )
        self.meter.backward += len(point)
        if self.unchecked is not None:
            self.unchecked = self.unchecked | _spoilt(value, gradient).any()
            gradient = gradient.nan_to_num(0, 0, 0)
        elif not math.isfinite(gradient.sum()):
            if not nudged and _spoilt(value, gradient).any():
                # A root at a pixel of exactly 0 has no slope, though there is one just beside it.
                self.met_bad_gradient = True
                mended = self._gradient(questions, nudged=True)[2]
                gradient = gradient.where(gradient.isfinite(), mended)
            gradient = gradient.nan_to_num(0, 0, 0)
        return scores.detach(), value.detach(), gradient.contiguous()


@contextmanager
def unchecked(oracles: Sequence[Oracle], device: torch.device) -> Iterator[None]:
    """Zero broken gradients and do not mend them. `met_bad_gradient` is set only on the way out."""
    for oracle in oracles:
        oracle.unchecked = torch.zeros((), dtype=torch.bool, device=device)
    try:
        yield
    finally:
        for oracle in oracles:
            oracle.met_bad_gradient, oracle.unchecked = bool(oracle.unchecked), None


def _value(question: Question, scores: Tensor) -> Tensor:
    goal = question.goal
    return question.objective(scores, goal) if goal else scores.new_zeros(len(scores))


def _spoilt(value: Tensor, gradient: Tensor) -> Tensor:
    return value.isfinite() & ~gradient.flatten(1).sum(1).isfinite()


def _divided(questions: Sequence[Question], *tensors: Tensor) -> list[Answer]:
    if len(questions) == 1:
        return [tensors]
    sizes = [len(each.point) for each in questions]
    return list(zip(*(each.split(sizes) for each in tensors), strict=True))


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
