"""The smallest perturbation that fools the model, for each image."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.ascent import SOFTNESS_BY_NORM
from sparring.attacks.driver import drive
from sparring.attacks.minimal import DDN, FMN, CarliniWagner, MinimalAttack
from sparring.attacks.state import State
from sparring.core.rows import Rows, on_device
from sparring.search.diagnosis import Diagnosis
from sparring.search.efforts import Effort
from sparring.search.problem import Originals
from sparring.tasks.goal import Goal
from sparring.threats import Ball


@dataclass(frozen=True, kw_only=True)
class _SmoothedFMN(FMN):
    def softness(self, step: int) -> float:
        return 0.8 * SOFTNESS_BY_NORM[self.norm] * (1 - step / self.steps) ** 3


class Smallest:
    """Each image's nearest example that the judge has upheld."""

    def __init__(self, originals: Originals, norm: str) -> None:
        self.originals, self.ball = originals, Ball(norm, 0)
        self.examples = originals.x.clone()
        self.distance = np.full(len(originals), math.inf)

    def search(self, effort: Effort, diagnosis: Diagnosis) -> None:
        originals, norm, steps = self.originals, self.ball.norm, effort.minimal_steps
        goal = originals.goal
        goals = [goal]
        if goal.aim is None:
            margins, nearest = goal.margins(originals.scores).sort(
                dim=1, descending=True, stable=True
            )
            count = min(effort.minimal_rivals, int(margins.isfinite().sum(1).max()))
            goals = [goal.aimed(aim) for aim in nearest[:, :count].T]
        runs: list[tuple[MinimalAttack, Goal]] = [
            (_SmoothedFMN(norm=norm, steps=steps), each) for each in goals
        ]
        if norm == "l2":
            runs.append((DDN(steps=steps), goal))
        if norm == "l2" and effort.carlini_wagner:
            runs.append((CarliniWagner(), goal))

        images = torch.arange(len(originals), device=originals.x.device)
        # A point just past the twin's boundary is as likely as not to be short of the model's.
        for route in ((diagnosis.untuned if diagnosis.quantised else None) or diagnosis).routes:
            for attack, aim in runs:
                state = State(images, originals.x, aim, originals.keys, originals.x)
                best = drive(attack, route.oracle, state, stop_early=False)
                nearer = self.ball.distance(originals.x, best.point).numpy() < self.distance
                if len(rows := np.flatnonzero(best.success.cpu().numpy() & nearer)):
                    own = goal.select(on_device(rows, images))
                    verdict = diagnosis.judge.fooled(best.point[rows], own)
                    upheld = rows[verdict.fooled_as.cpu().numpy() >= 0]
                    self.keep(upheld, best.point[upheld])

    def keep(self, images: Rows, examples: Tensor) -> None:
        """Take each checked example that is nearer than its image's best so far."""
        distance = self.ball.distance(self.originals.x[images], examples).numpy()
        nearer = np.flatnonzero(distance < self.distance[images])
        self.examples[images[nearer]] = examples[nearer]
        self.distance[images[nearer]] = distance[nearer]
