"""The one place that gives verdicts: on the user's own model, by a fresh pass."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.oracle import Oracle
from sparring.tasks.classification import Goal, predict
from sparring.threats import Ball

# A random model is drawn a few times, and many more where those draws are not nearly unanimous.
_FIRST_DRAWS, _DISSENT, _FURTHER_DRAWS = 16, 1, 128


class Judge:
    def __init__(self, oracle: Oracle, *, random: bool) -> None:
        self.oracle = oracle
        self.random = random

    def classify(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and the prediction (-1 for none); of a random model, the mean and mode."""
        if not self.random:
            scores = self.oracle.scores(x)
            return scores, predict(scores)
        scores, votes = self._poll(x, _FIRST_DRAWS)
        split = votes.amax(1) < _FIRST_DRAWS - _DISSENT
        if split.any():
            votes[split] = self._poll(x[split], _FURTHER_DRAWS)[1]
        return scores, votes.argmax(1) - 1

    def fooled(self, points: Tensor, goal: Goal) -> Tensor:
        """The class that each point is wrongly taken for; -1 where the goal is not reached.

        A random model must be fooled on most draws.
        """
        if not len(points):
            return goal.label
        if not self.random:
            prediction = predict(self.oracle.scores(points))
            return prediction.masked_fill(~goal.met_by(prediction), -1)

        def count(rows: Tensor, draws: int) -> Tensor:
            votes = self._poll(points[rows], draws)[1]
            classes = torch.arange(-1, votes.shape[1] - 1, device=votes.device)
            return votes * goal.select(rows).met_by(classes[:, None]).T / draws

        shares = count(torch.arange(len(points), device=points.device), _FIRST_DRAWS)
        dissent = torch.minimum(shares.sum(1), 1 - shares.sum(1)) * _FIRST_DRAWS
        if len(split := (dissent > _DISSENT).nonzero()[:, 0]):
            shares[split] = count(split, _FURTHER_DRAWS)
        return (shares.argmax(1) - 1).masked_fill(shares.sum(1) <= 0.5, -1)

    def verdict(self, ball: Ball, x: Tensor, points: Tensor, goal: Goal) -> Tensor:
        """As `fooled`, and -1 also for a point outside the ball or outside [0, 1]."""
        allowed = ball.contains(x, points).nonzero()[:, 0]
        verdicts = torch.full_like(goal.label, -1)
        verdicts[allowed] = self.fooled(points[allowed], goal.select(allowed))
        return verdicts

    def _poll(self, x: Tensor, draws: int) -> tuple[Tensor, Tensor]:
        """The mean scores, and N x (1 + classes) votes, of which the first are for no class."""
        scores = [self.oracle.scores(x) for _ in range(draws)]
        votes = [F.one_hot(predict(each) + 1, each.shape[1] + 1) for each in scores]
        return torch.stack(scores).mean(0), torch.stack(votes).sum(0)
