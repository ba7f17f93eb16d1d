"""Whether a gradient is the model's whole slope, by central differences."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.oracle import Oracle
from sparring.core import randomness
from sparring.core.borrowing import kept_random_state
from sparring.core.rows import in_float64
from sparring.tasks.goal import Goal, margin

_DIRECTIONS = 6  # for each image
# Short steps cross few kinks, and long ones outgrow rounding. The likeliest to agree is first.
_STEPS = (1e-3, 2.5e-4, 4e-3, 1.6e-2, 6.4e-2)
_ALIKE = 0.2  # an angle, in radians, at which a step loses 2% of its gain
_NEAR = 0.5  # and 12%, which a repair may lose: it is an approximation, and queries check it


class Slopes:
    """A margin's slope along a few random directions, measured from scores alone."""

    def __init__(self, oracle: Oracle, x: Tensor, goal: Goal, *, random: bool = False) -> None:
        self._oracle, self._x, self._goal, self._random = oracle, x, goal, random
        keys = randomness.derive(torch.arange(len(x), device=x.device), "slopes")
        self._directions = randomness.signs(keys, (_DIRECTIONS, *x.shape[1:])).unbind(1)
        self._measured: dict[float, Tensor] = {}

    def error(self, gradient: Tensor) -> float:
        """About the angle from the gradient to the measured slope; 0 if they are alike.

        Length does not count, as no step depends on it.
        """
        promised = torch.cat([(gradient * each).flatten(1).sum(1) for each in self._directions])
        least = math.inf
        for step in _STEPS:
            least = min(least, float((_unit(self._at(step)) - _unit(promised)).norm()))
            if least < _ALIKE:
                return 0.0
        return least

    def refute(self, gradient: Tensor, *, repaired: bool) -> bool:
        """Whether two step lengths agree with each other far better than any does with it.

        On a staircase or in noise they do not, and then the differences prove nothing.
        """
        if (error := self.error(gradient)) <= (_NEAR if repaired else 0):
            return False
        measured = [self._at(step) for step in sorted(_STEPS)]
        return any((a - b).norm() < error / 2 * b.norm() for a, b in pairwise(measured))

    def _at(self, step: float) -> Tensor:
        if step not in self._measured:
            changes = [sign * step * each for sign in (1, -1) for each in self._directions]
            above, below = self._values([(self._x + each).clamp(0, 1) for each in changes]).chunk(2)
            self._measured[step] = ((above - below) / (2 * step)).nan_to_num(0, 0, 0)
        return self._measured[step]

    def _values(self, points: list[Tensor]) -> Tensor:
        if not self._random:
            scores = list(self._oracle.scores(torch.cat(points)).chunk(len(points)))
        else:
            scores = []
            for each in points:
                with kept_random_state(0):  # the draws under which its gradient was read
                    scores.append(self._oracle.scores(each))
        return torch.cat([margin(each, self._goal) for each in scores])


def _unit(values: Tensor) -> Tensor:
    return F.normalize(in_float64(values), dim=0, eps=1e-300)
