"""Dividing an attack's steps among a pipeline's stages, the last of which also trains."""

from collections.abc import Sequence
from typing import NamedTuple

_UPDATE = 2.5  # attack steps that an update is worth, until it has been measured


class Cost(NamedTuple):
    """A stage's seconds for one batch."""

    fixed: float
    step: float

    def of(self, steps: int) -> float:
        return self.fixed + steps * self.step


def guessed_costs(stages: int) -> list[Cost]:
    return [Cost(0, 1)] * (stages - 1) + [Cost(_UPDATE, 1)]


def divided(steps: int, costs: Sequence[Cost]) -> list[int]:
    """The division whose slowest stage is quickest. Only the last stage may get none."""
    shares = [1] * (len(costs) - 1) + [0]
    for _ in range(steps - sum(shares)):
        # A tie goes to the later stage, whose weights are no older.
        stages = reversed(range(len(costs)))
        shares[min(stages, key=lambda stage: costs[stage].of(shares[stage] + 1))] += 1
    return shares


def tick(shares: Sequence[int], costs: Sequence[Cost]) -> float:
    """The seconds between two batches, once the pipeline is full."""
    return max(cost.of(share) for cost, share in zip(costs, shares, strict=True))
