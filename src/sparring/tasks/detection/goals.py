"""What an attack on a detector climbs.

NMS has no gradient, so each goal is put in terms of the candidates. An object's presence is the
smooth maximum of its class's log-odds over the candidates that fit it.
"""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.boxes.geometry import iou
from sparring.core.dense import EDGES, ODDS
from sparring.tasks.classification import Goal
from sparring.tasks.detection.decoding import MOST_BOXES
from sparring.tasks.detection.matching import MATCH, NEARBY, counted

GOALS = ("any", "vanish", "relabel", "move", "appear")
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

    @classmethod
    def against(cls, truth: Tensor) -> "BoxGoal":
        return cls(truth, chosen=counted(truth))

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
        """The log-odds above the threshold, and N x candidates x objects IoUs."""
        odds = dense[..., ODDS].clamp_min(_NEVER) - math.log(self.min_score / (1 - self.min_score))
        return odds, iou(dense[:, :, None, EDGES], self.label[:, None, :, :4])

    def _left(self, odds: Tensor, fit: Tensor) -> Tensor:
        classes = self.label[:, None, :, 4].long().clamp_min(0).expand_as(fit)
        own = odds.gather(2, classes)
        if self.aim == "vanish":  # nothing of any class may stay near it
            return _above(_presence(odds.logsumexp(2, keepdim=True), fit, 3 * NEARBY))
        if self.aim == "move":  # it stays confident, and slides away
            claims = F.logsigmoid(4 * own.detach()) + _STEEP / 2 * (fit - MATCH)
            return _above(claims.logsumexp(1)) + _below(_presence(own, fit, 2 * NEARBY))
        left = _above(_presence(own, fit, MATCH))
        if self.aim == "relabel":
            left = left + _below(_presence(self._others(odds, classes), fit, MATCH + NEARBY))
        return left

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


def _presence(odds: Tensor, fit: Tensor, least: float) -> Tensor:
    return (odds + F.logsigmoid(_STEEP * (fit - least))).logsumexp(1)


def _above(odds: Tensor) -> Tensor:
    return F.softplus(odds + _BURIED)


def _below(odds: Tensor) -> Tensor:
    return F.softplus(_RAISED - odds)
