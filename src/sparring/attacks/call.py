"""One call of an attack, with all its runs, as a value that can pause and change devices."""

import itertools
import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sparring.attacks.arguments import as_classes
from sparring.attacks.driver import AttackRun
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.core.rows import choose
from sparring.tasks.classification import ClassGoal, predict
from sparring.tasks.goal import margin

if TYPE_CHECKING:
    from sparring.attacks.base import Attack


@dataclass
class AttackCall:
    attack: "Attack"
    start: State
    scores: Tensor  # of the clean images
    runs: int
    point: Tensor  # each image's best, over the runs that have ended
    merit: Tensor
    success: Tensor
    ended: int = 0  # runs
    drive: AttackRun | None = None  # the run that is under way

    @classmethod
    def begin(
        cls, attack: "Attack", oracle: Oracle, x: Tensor, y: object, target: object
    ) -> "AttackCall":
        scores = oracle.scores(x)
        label = predict(scores).clamp_min(0) if y is None else as_classes(y, scores, "y")
        goal = ClassGoal(label)
        if target is not None:
            goal = ClassGoal(label, as_classes(target, scores, "target"), targeted=True)
        owner = torch.arange(len(x), device=x.device)
        start = State(owner, x, goal, randomness.keys_of(x, attack.seed), x)
        if attack.softness(0) is not None and not oracle.read(x, goal, margin, 0).gradient.any():
            warnings.warn(
                f"The model's gradient is zero or missing, so {type(attack).__name__} may fail "
                "where examples exist. Use Square, or sparring.audit, which repairs gradients.",
                stacklevel=3,
            )
        merit = torch.full((len(x),), -torch.inf, device=x.device)
        runs = sum(1 for _ in attack.runs(start, scores))
        return cls(attack, start, scores, runs, x.clone(), merit, merit > 0)

    @property
    def readings(self) -> int:
        """How often the whole call asks the model, unless it stops early."""
        return self.runs * (self.attack.steps + 1)

    def advance(self, oracle: Oracle, readings: float = math.inf) -> None:
        attack = self.attack
        while readings > 0 and self.ended < self.runs:
            if self.drive is None:
                # Later runs are for the images that still stand.
                if not len(rows := self._standing()):
                    return
                run = next(itertools.islice(attack.runs(self.start, self.scores), self.ended, None))
                self.drive = AttackRun.begin(attack, run.select(rows), attack.stops_early())
            if best := self.drive.advance(attack, oracle):
                rows = self._standing()
                lead = self.start.goal.select(rows).lead(best.scores)
                better = best.success | (lead > self.merit[rows]) | (self.ended == 0)
                self.point[rows] = choose(better, best.point, self.point[rows])
                self.merit[rows] = torch.where(better, lead, self.merit[rows])
                self.success[rows] = best.success
                self.ended, self.drive = self.ended + 1, None
            readings -= 1

    def _standing(self) -> Tensor:
        return (~self.success).nonzero()[:, 0]
