"""Dividing an attack's steps among a pipeline's stages, the last of which also trains.

A share is a mean over the batches, in eighths of a step: 5.5 is 5 steps and 6 in turn.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_UPDATE = 2.0  # attack steps that an update is worth, until it has been measured
_PHASES = (0, 4, 2, 6, 1, 5, 3, 7)  # any run of them is spread evenly
_GRAIN = 1 / len(_PHASES)


class Cost(NamedTuple):
    """A stage's seconds for one batch."""

    fixed: float
    step: float

    def of(self, steps: float) -> float:
        return self.fixed + steps * self.step


def guessed_costs(stages: int) -> list[Cost]:
    return [Cost(0, 1)] * (stages - 1) + [Cost(_UPDATE, 1)]


def measured_costs(batches: Iterable[Sequence[Sequence[float]]]) -> list[Cost]:
    """From each stage's busy seconds, those of them that it attacked for, and its steps."""
    stages = zip(*batches, strict=True)
    means = [[sum(each) / len(own) for each in zip(*own, strict=True)] for own in stages]
    usual = sum(each[1] for each in means) / sum(each[2] for each in means)
    return [
        Cost(busy - attacking, attacking / steps) if steps else Cost(busy, usual)
        for busy, attacking, steps in means
    ]


def divided(steps: int, costs: Sequence[Cost]) -> list[float]:
    """The division whose slowest stage is quickest. Only the last stage may get less than 1."""
    shares = [1.0] * (len(costs) - 1) + [0.0]
    for _ in range(round((steps - sum(shares)) / _GRAIN)):
        # A tie goes to the later stage, whose weights are no older.
        stages = reversed(range(len(costs)))
        shares[min(stages, key=lambda stage: costs[stage].of(shares[stage] + _GRAIN))] += _GRAIN
    return shares


def ends_for(batch: int, shares: Sequence[float]) -> list[int]:
    """The whole steps that this batch has behind it after each stage."""
    phase = (_PHASES[batch % len(_PHASES)] + 0.5) * _GRAIN
    return [int(end + phase) for end in itertools.accumulate(shares)]
