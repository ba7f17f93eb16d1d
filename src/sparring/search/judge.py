"""The one place that gives verdicts: on the user's own model, by a fresh pass."""

from typing import NamedTuple

import torch
from torch import Tensor

from sparring.attacks.oracle import Oracle
from sparring.tasks.goal import NO_ANSWER, Goal
from sparring.tasks.task import Task
from sparring.threats import Ball
from sparring.threats.saving import to_8_bits

# A random model is drawn a few times, and many more where those draws are not nearly unanimous.
_FIRST_DRAWS, _DISSENT, _FURTHER_DRAWS = 16, 1, 128


class Verdict(NamedTuple):
    fooled_as: Tensor  # the answer at each point; -1 where that does not meet the goal
    outputs: Tensor


class Judge:
    """A random model's outputs are those of one draw that gave its commonest answer."""

    def __init__(
        self, oracle: Oracle, *, random: bool, eight_bit: bool = False, metered: bool = False
    ) -> None:
        self.oracle, self.random, self.eight_bit = oracle, random, eight_bit
        self._further = _FURTHER_DRAWS // 4 if metered else _FURTHER_DRAWS
        self.most_draws = _FIRST_DRAWS + self._further if random else 1  # for one answer

    def as_sent(self, ball: Ball, x: Tensor, points: Tensor) -> Tensor:
        """A model that takes bytes would round a point itself, and perhaps out of the ball."""
        return to_8_bits(ball, x, points) if self.eight_bit else points

    def clean(self, task: Task, x: Tensor, labels: Tensor | None) -> tuple[Goal, Tensor, Tensor]:
        """For images with no attack: the goal, the outputs, and their mean over the draws."""
        draws = self._draws(x, _FIRST_DRAWS if self.random else 1)
        mean = draws.mean(0) if self.random else draws[0]
        goal = task.goal(labels, mean)
        if not self.random:
            return goal, mean, mean
        outputs = self._commonest(x, goal, draws)
        return task.goal(None, outputs) if labels is None else goal, outputs, mean

    def outputs(self, x: Tensor, goal: Goal) -> Tensor:
        if not self.random:
            return self.oracle.scores(x)
        return self._commonest(x, goal, self._draws(x, _FIRST_DRAWS))

    def fooled(self, points: Tensor, goal: Goal) -> Verdict:
        """A random model must be fooled on most draws."""
        if not self.random:
            outputs = self.oracle.scores(points)
            answers = goal.answers(outputs)
            return Verdict(answers.masked_fill(~goal.met_by(answers), NO_ANSWER), outputs)

        def poll(rows: Tensor | slice, count: int) -> tuple[Verdict, Tensor]:
            draws, own = self._draws(points[rows], count), goal.select(rows)
            answers = torch.stack([own.answers(each) for each in draws])
            met = own.met_by(answers)
            most = 2 * met.sum(0) > count
            answer, outputs, _ = _mode(draws, answers, met == most)
            return Verdict(answer.masked_fill(~most, NO_ANSWER), outputs), met.sum(0)

        verdict, met = poll(slice(None), _FIRST_DRAWS)
        if len(split := (met.minimum(_FIRST_DRAWS - met) > _DISSENT).nonzero()[:, 0]):
            verdict.fooled_as[split], verdict.outputs[split] = poll(split, self._further)[0]
        return verdict

    def verdict(self, ball: Ball, x: Tensor, points: Tensor, goal: Goal, clean: Tensor) -> Verdict:
        """As `fooled`. A point outside the ball or [0, 1] gets -1, and its `clean` outputs."""
        verdict = Verdict(torch.full((len(x),), NO_ANSWER, device=x.device), clean.clone())
        if len(allowed := ball.contains(x, points).nonzero()[:, 0]):
            own = self.fooled(points[allowed], goal.select(allowed))
            verdict.fooled_as[allowed], verdict.outputs[allowed] = own
        return verdict

    def _draws(self, x: Tensor, count: int) -> Tensor:
        return torch.stack([self.oracle.scores(x) for _ in range(count)])

    def _commonest(self, x: Tensor, goal: Goal, draws: Tensor) -> Tensor:
        def poll(draws: Tensor, goal: Goal) -> tuple[Tensor, Tensor]:
            answers = torch.stack([goal.answers(each) for each in draws])
            return _mode(draws, answers, torch.ones_like(answers, dtype=torch.bool))[1:]

        outputs, votes = poll(draws, goal)
        if (split := votes < _FIRST_DRAWS - _DISSENT).any():
            outputs[split] = poll(self._draws(x[split], self._further), goal.select(split))[0]
        return outputs


def _mode(draws: Tensor, answers: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each row, of the draws that count: the commonest answer, one such draw, and how many."""
    votes = answers.new_zeros(int(answers.max()) + 2, answers.shape[1])
    most, answer = votes.scatter_add_(0, answers + 1, counts.long()).max(0)
    first = (answers == answer - 1).long().argmax(0)
    return answer - 1, draws[first, torch.arange(len(first), device=first.device)], most
