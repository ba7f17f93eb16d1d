"""What it means to fool a classifier, and the objectives that lead there.

An objective maps N x classes scores and a goal to N values, and is always maximised.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core.errors import InputError


@dataclass(frozen=True)
class Goal:
    label: Tensor  # N: the class to leave
    rival: Tensor | None = None  # N: the class to climb towards; None for whichever is nearest
    targeted: bool = False  # if so only the rival will do; if not, any class but the label
    reference: Tensor | None = None  # N x classes: the scores that `divergence` moves away from

    def select(self, rows: Tensor | slice) -> "Goal":
        rival, reference = (None if t is None else t[rows] for t in (self.rival, self.reference))
        return Goal(self.label[rows], rival, self.targeted, reference)

    def lead(self, scores: Tensor) -> Tensor:
        """By how much the goal is reached: positive once the model is fooled."""
        if self.targeted and self.rival is not None:
            return _of(scores, self.rival) - _without(scores, self.rival).amax(1)
        return _without(scores, self.label).amax(1) - _of(scores, self.label)

    def margins(self, scores: Tensor) -> Tensor:
        """N x classes: the margin of each class that would meet the goal; -inf for the others."""
        if self.targeted and self.rival is not None:
            others = torch.full_like(scores, -math.inf)
            return others.scatter(1, self.rival[:, None], self.lead(scores)[:, None])
        return _without(scores, self.label) - _of(scores, self.label)[:, None]

    def met_by(self, prediction: Tensor) -> Tensor:
        """Whether each prediction meets the goal. -1, for no prediction, does not."""
        if self.targeted and self.rival is not None:
            return prediction == self.rival
        return (prediction != self.label) & (prediction >= 0)


Objective = Callable[[Tensor, Goal], Tensor]


def predict(scores: Tensor) -> Tensor:
    """The class of highest score, or -1 where the scores say nothing.

    argmax alone would pick a NaN. A score of -inf is a class ruled out, and is fine.
    """
    return scores.argmax(1).masked_fill(~scores.amax(1).isfinite(), -1)


def rivals(scores: Tensor, label: Tensor, count: int) -> Tensor:
    """N x count: the classes other than the label, by falling score."""
    others = _without(scores.nan_to_num(), label)
    return others.argsort(dim=1, descending=True, stable=True)[:, : min(count, scores.shape[1] - 1)]


def margin(scores: Tensor, goal: Goal) -> Tensor:
    """The rival's score less the label's (Carlini and Wagner, arXiv 1608.04644)."""
    if goal.rival is None or goal.targeted:
        return goal.lead(scores)
    return _of(scores, goal.rival) - _of(scores, goal.label)


def cross_entropy(scores: Tensor, goal: Goal) -> Tensor:
    """The log-odds against the label, or for the rival.

    Cross-entropy is softplus of the log-odds, so the two rank points alike and their gradients
    point the same way. Only cross-entropy's gradient rounds to 0 at a large margin.
    """
    if goal.rival is None:
        return _without(scores, goal.label).logsumexp(1) - _of(scores, goal.label)
    return _of(scores, goal.rival) - _without(scores, goal.rival).logsumexp(1)


def dlr(scores: Tensor, goal: Goal) -> Tensor:
    """The margin over the spread of the top scores (Croce and Hein, arXiv 2003.01690).

    With too few classes for a spread that differs from the margin, it is the margin.
    """
    if scores.shape[1] < (3 if goal.rival is None else 4):
        return margin(scores, goal)
    top = scores.topk(3 if goal.rival is None else 4, dim=1).values
    return margin(scores, goal) / (top[:, 0] - top[:, 2:].mean(1)).clamp_min(1e-12)


def divergence(scores: Tensor, goal: Goal) -> Tensor:
    """Kullback and Leibler's, from the distribution of the goal's reference scores."""
    assert goal.reference is not None
    expected = goal.reference.log_softmax(1)
    return (expected.exp() * (expected - scores.log_softmax(1))).sum(1)


def objective_named(name: str) -> Objective:
    objectives = {"ce": cross_entropy, "dlr": dlr, "margin": margin}
    if name not in objectives:
        raise InputError(f"Unknown loss {name!r}. Choose from {', '.join(objectives)}.")
    return objectives[name]


def _of(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.gather(1, classes[:, None])[:, 0]


def _without(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.scatter(1, classes[:, None], -math.inf)
