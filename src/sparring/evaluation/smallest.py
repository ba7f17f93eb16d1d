"""The smallest perturbation that fools the model, for each image."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.attacks.climb import SOFTNESS_BY_NORM
from sparring.attacks.driver import drive
from sparring.attacks.minimal import DDN, FMN, CarliniWagner, MinimalAttack
from sparring.attacks.state import State
from sparring.evaluation.efforts import Effort
from sparring.evaluation.race import Entrants
from sparring.evaluation.survey import Survey
from sparring.tasks.goal import Goal
from sparring.threats import Ball


@dataclass(frozen=True, kw_only=True)
class _SmoothedFMN(FMN):
    def softness(self, step: int) -> float:
        return 0.8 * SOFTNESS_BY_NORM[self.norm] * (1 - step / self.steps) ** 3


class Smallest:
    """Each image's nearest example that the judge has upheld."""

    def __init__(self, entrants: Entrants, norm: str) -> None:
        self.entrants, self.ball = entrants, Ball(norm, 0)
        self.examples = entrants.x.clone()
        self.distance = torch.full((len(entrants),), math.inf, dtype=torch.float64)

    def search(self, effort: Effort, survey: Survey) -> None:
        entrants, norm, steps = self.entrants, self.ball.norm, effort.minimal_steps
        goal = entrants.goal
        goals = [goal]
        if goal.aim is None:
            margins, nearest = goal.margins(entrants.scores).sort(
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

        images = torch.arange(len(entrants), device=entrants.x.device)
        for route in survey.routes:
            for attack, aim in runs:
                state = State(images, entrants.x, aim, entrants.keys, entrants.x)
                best = drive(attack, route.oracle, state, stop_early=False)
                nearer = self.ball.distance(entrants.x, best.point) < self.distance
                if len(rows := (best.success & nearer.to(images.device)).nonzero()[:, 0]):
                    verdict = survey.judge.fooled(best.point[rows], goal.select(rows))
                    upheld = rows[verdict.fooled_as >= 0]
                    self.keep(upheld, best.point[upheld])

    def keep(self, images: Tensor, examples: Tensor) -> None:
        """Take each checked example that is nearer than its image's best so far."""
        distance = self.ball.distance(self.entrants.x[images], examples)
        nearer = distance < self.distance[images.cpu()]
        self.examples[images[nearer]] = examples[nearer]
        self.distance[images.cpu()[nearer]] = distance[nearer]
