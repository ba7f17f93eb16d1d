"""What an attack on a detector climbs.

NMS has no gradient, so each goal is put in terms of the candidates. An object's presence is the
smooth maximum of its class's log-odds over the candidates that fit it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.boxes.geometry import iou
from sparring.core.dense import EDGES, ODDS
from sparring.core.errors import InputError, require
from sparring.report.detection_schema import BoxGoalName
from sparring.tasks.classification import Goal
from sparring.tasks.detection.decoding import MOST_BOXES
from sparring.tasks.detection.matching import MATCH, NEARBY, counted

MIN_SCORE = 0.3

_STEEP = 20.0  # log-odds for each unit of IoU by which a candidate misses
_BURIED, _RAISED = 3.0, 2.0  # log-odds past the threshold, beyond which a gain counts for little
_FALSE_WEIGHT = 0.5
_FEWEST_RAISED = 20  # the very likeliest are false boxes already, and gain nothing
_NEVER = -1e4  # finite, so that a maximum over nothing has a gradient of 0 and not NaN


@dataclass(frozen=True, kw_only=True)
class BoxGoal(Goal):
    """`label` is N x objects x 6. The lead is never above 0: only NMS can tell a success."""

    chosen: Tensor  # N x objects: those to attack. An image with none is given false boxes.
    aim: str = "any"
    target: int | None = None  # the class to relabel as, or to make appear
    min_score: float = MIN_SCORE
    false_boxes: int = MOST_BOXES  # that "any" raises too, since they cost precision
    exclusive: bool = False  # whether a candidate shows only its likeliest class

    @classmethod
    def against(
        cls,
        truth: Tensor,
        aim: str = "any",
        target: int | None = None,
        min_score: float = MIN_SCORE,
        exclusive: bool = False,
    ) -> "BoxGoal":
        chosen = counted(truth) & (truth[..., 4] != (-1 if target is None else target))
        return cls(
            truth, chosen=chosen, aim=aim, target=target, min_score=min_score, exclusive=exclusive
        )

    def select(self, rows: Tensor | slice) -> "BoxGoal":
        return replace(self, label=self.label[rows], chosen=self.chosen[rows])

    def lead(self, scores: Tensor) -> Tensor:
        odds, fit = self._read(scores)
        count = self.chosen.sum(1)
        left = (self._left(odds, fit) * self.chosen).sum(1) / count.clamp_min(1)
        bare = (count == 0) | (self.aim == "appear")
        if bare.any():
            left = torch.where(bare, self._unraised(odds, fit, _FEWEST_RAISED), left)
        if self.aim == "any" and self.false_boxes:
            left = left + _FALSE_WEIGHT * self._unraised(odds, fit, self.false_boxes)
        return -left

    def resistance(self, scores: Tensor) -> Tensor:
        """N x objects: how far each is from the goal."""
        return self._left(*self._read(scores))

    def _read(self, dense: Tensor) -> tuple[Tensor, Tensor]:
        """The log-odds by which each class is shown, and N x candidates x objects IoUs."""
        odds = dense[..., ODDS].clamp_min(_NEVER) - math.log(self.min_score / (1 - self.min_score))
        # A class must beat its rivals too. But some class always does, so none vanishes that way.
        if self.exclusive and odds.shape[2] > 1 and self.aim != "vanish":
            best, which = odds.topk(2, 2)
            rival = best[..., :1].expand_as(odds).scatter(2, which[..., :1], best[..., 1:])
            odds = odds - rival.clamp_min(0)
        return odds, iou(dense[:, :, None, EDGES], self.label[:, None, :, :4])

    def _left(self, odds: Tensor, fit: Tensor) -> Tensor:
        classes = self.label[:, None, :, 4].long().clamp_min(0).expand_as(fit)
        own = odds.gather(2, classes)
        if self.aim == "vanish":  # nothing of any class may stay near it
            return _above(_presence(odds.logsumexp(2, keepdim=True), fit, 3 * NEARBY))
        if self.aim == "move":  # it stays confident, and slides away
            claims = F.logsigmoid(4 * own.detach()) + _STEEP / 2 * (fit - MATCH)
            return _above(claims.logsumexp(1)) + _unclaimed(own, fit, 3 * NEARBY)
        if self.aim == "relabel":  # it must lose by its odds, as its box is still needed
            other = _unclaimed(self._others(odds, classes), fit, MATCH + NEARBY)
            return _above(_presence(own, fit.detach(), 3 * NEARBY)) + other
        return _above(_presence(own, fit, MATCH))

    def _others(self, odds: Tensor, classes: Tensor) -> Tensor:
        """For each candidate and object, the odds of the class that it is to be taken for."""
        if self.target is not None:
            return odds[..., self.target, None]
        best, which = odds.topk(2, 2)
        return torch.where(which[..., :1] == classes, best[..., 1:], best[..., :1])

    def _unraised(self, odds: Tensor, fit: Tensor, count: int) -> Tensor:
        """What the `count` likeliest false boxes still lack."""
        real = self.label[:, None, :, 4] >= 0
        classes = self.label[:, None, :, 4].long().clamp_min(0).expand_as(fit)
        nearest = torch.zeros_like(odds).scatter_reduce_(2, classes, fit.detach() * real, "amax")
        false = odds.masked_fill(nearest > MATCH - NEARBY, _NEVER)
        false = false.flatten(1) if self.target is None else false[..., self.target]
        return _below(false.topk(min(count, false.shape[1])).values.clamp_min(-50)).mean(1)


def padded(truths: Sequence[Tensor]) -> Tensor:
    """Each image's objects x 6 as one tensor, with room for at least one object."""
    result = torch.zeros(len(truths), max([1, *map(len, truths)]), 6)
    result[..., 4] = -1
    for row, truth in zip(result, truths, strict=True):
        row[: len(truth)] = truth
    return result


def _presence(odds: Tensor, fit: Tensor, least: float) -> Tensor:
    return (odds + F.logsigmoid(_STEEP * (fit - least))).logsumexp(1)


def _unclaimed(odds: Tensor, fit: Tensor, least: float) -> Tensor:
    """What an object lacks of having a box. Odds are capped, so that none makes up for a miss."""
    return _below(_presence(2 * _RAISED - F.softplus(2 * _RAISED - odds), fit, least))


def _above(odds: Tensor) -> Tensor:
    return F.softplus(odds + _BURIED)


def _below(odds: Tensor) -> Tensor:
    return F.softplus(_RAISED - odds)


def check_goal(goal: str | None, target: object, min_score: float | None) -> None:
    require(min_score is None or 0.01 <= min_score < 1, "--min-score", min_score, "0.01 to 0.99")
    if goal is None:
        return
    require(goal in get_args(BoxGoalName), "--goal", goal, "any, vanish, relabel, move or appear")
    if target is not None and goal not in ("relabel", "appear"):
        raise InputError("--target is for the goals relabel and appear. Choose one, or drop it.")


def usual_goal(goal: BoxGoalName | None, target: int | None, classes: int) -> BoxGoalName:
    goal = goal or ("any" if target is None else "relabel")
    if goal == "relabel" and classes < 2:
        raise InputError(
            "The detector has one class, so nothing can be relabelled. Use --goal appear."
        )
    return goal
