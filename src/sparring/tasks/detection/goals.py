"""What an attack on a detector is after. An aim is one object to lose, or a false box to gain.

NMS has no gradient, so each aim is put in terms of the candidates: exactly in its margin, and
smoothly in its objective. Only the answers go through NMS.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.boxes.geometry import area, iou
from sparring.core.dense import EDGES, ODDS, Dense
from sparring.options.shared import BoxGoalName
from sparring.tasks.detection import ranking
from sparring.tasks.detection.decoding import MOST_BOXES, NOTHING, Detections, decoded
from sparring.tasks.detection.matching import MATCH, NEARBY, Harm, Matching, counted, harm, matched
from sparring.tasks.goal import HARMED, NO_ANSWER, UNHARMED, Goal

MIN_SCORE = 0.3

_STEEP = 20.0  # log-odds for each unit of IoU by which a candidate misses
_BURIED, _RAISED = 3.0, 2.0  # log-odds past the threshold, beyond which a gain counts for little
_FALSE_WEIGHT = 0.5
_FEWEST_RAISED = 20  # the very likeliest are false boxes already, and gain nothing
_NEVER = -1e4  # finite, so that a maximum over nothing has a gradient of 0 and not NaN
_CANDIDATES = 1500  # the likeliest, of which all that is reported comes
_RIVALS, _APPEARING = 150, 600  # of the likeliest false boxes
_SINKING = 0.01  # the weight of an object's own odds, beside its rank
_COVERED = 0.1  # the share of an object's box that a patch may cover


class Scene(NamedTuple):
    """What the detector reports on one image, on the CPU."""

    truth: Tensor  # objects x 6
    detections: Detections  # none where the output was not finite
    matching: Matching
    harm: Harm
    finite: bool


@dataclass(frozen=True, kw_only=True)
class BoxGoal(Goal):
    """`label` is N x objects x 6."""

    reading: Dense
    size: tuple[int, int]
    kind: BoxGoalName = "any"
    target: int | None = None  # the class to relabel as, or to make appear
    min_score: float = MIN_SCORE
    ridden: bool = False  # by a patch on each object, which is then meant to cover a part of it
    scored: bool = False  # whether the attack is measured, and not one of training
    # With no attack:
    found: Tensor  # N x objects
    false_boxes: Tensor  # N x K x 6
    candidate: Tensor  # N x objects: the one that found each
    spread: Tensor  # and its mean log-sigma
    covered: Tensor  # N x objects: by a patch. Any sticker hides what lies under it.

    climbs = (1.05,)  # eleven steps are the most that keep a quick audit near 40 passes an image

    @property
    def is_ranked(self) -> bool:
        return self.scored and self.unpatched is None and self.kind not in ("relabel", "move")

    def margins(self, outputs: Tensor) -> Tensor:
        outputs = self._likeliest(outputs.detach())
        odds, fit = self._read(outputs)
        in_play = self.found & self._chosen() & ~self.covered
        margins = [
            self._exact(kind, odds, fit).masked_fill(~in_play, -math.inf) for kind in self._ways()
        ]
        new = self._false(odds, outputs, torch.cat([self.label, self.false_boxes], 1)).amax(1)
        return _as_aims(new.masked_fill(~self._wants_boxes(), -math.inf), margins)

    def margin(self, outputs: Tensor) -> Tensor:
        outputs = self._likeliest(outputs)
        odds, fit = self._read(outputs)
        aim = self.margins(outputs).argmax(1) if self.aim is None else self.aim
        left = [self._left(kind, odds, fit) for kind in self._ways()]
        unraised = self._unraised(odds, outputs, _FEWEST_RAISED)
        return -_as_aims(unraised, left).gather(1, aim[:, None])[:, 0]

    def loss(self, outputs: Tensor) -> Tensor:
        outputs = self._likeliest(outputs)
        if self.is_ranked:
            ways = {"any": self._outranked, "vanish": self._vanished, "appear": self._appeared}
            return ways[self.kind](outputs)
        odds, fit = self._read(outputs)
        in_view = self._chosen() & ~self.covered
        chosen = torch.where(in_view.any(1, keepdim=True), in_view, self._chosen())
        count = chosen.sum(1)
        left = (self._left(self.kind, odds, fit) * chosen).sum(1) / count.clamp_min(1)
        if (bare := (count == 0) | (self.kind == "appear")).any():
            left = torch.where(bare, self._unraised(odds, outputs, _FEWEST_RAISED), left)
        # False boxes cost precision too. A patch's would all lie on it, and harm nothing.
        if self.kind == "any" and self.unpatched is None:
            left = left + _FALSE_WEIGHT * self._unraised(odds, outputs, MOST_BOXES)
        return -left

    def scenes(self, outputs: Tensor) -> list[Scene]:
        scenes = []
        before = (each.cpu() for each in (self.label, self.found & ~self.covered, self.false_boxes))
        for answer, truth, found, false_boxes in zip(
            decoded(outputs, self.reading, self.size), *before, strict=True
        ):
            boxes = NOTHING if answer is None else answer
            matching = matched(boxes, truth, self.min_score)
            done = harm(found, false_boxes, matching, truth, self.target)
            scenes.append(Scene(truth, boxes, matching, done, answer is not None))
        return scenes

    def answers(self, outputs: Tensor) -> Tensor:
        damage = self.damage(outputs)
        return torch.where(damage > 0, HARMED, UNHARMED).masked_fill(damage.isinf(), NO_ANSWER)

    def damage(self, outputs: Tensor) -> Tensor:
        """How often the goal is met, less a fraction for the objects that are still found."""
        damage = [
            scene.harm.towards("appear" if wants else self.kind)
            - int(scene.matching.found.sum()) / (len(scene.truth) + 1)
            if scene.finite
            else -math.inf
            for scene, wants in zip(self.scenes(outputs), self._wants_boxes().tolist(), strict=True)
        ]
        return torch.tensor(damage, device=outputs.device)

    def marks(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Whether an image has objects, and whether one is found or, with none, any box shown."""
        has_objects = counted(self.label).any(1)
        seen = [
            int((scene.matching.found if any_ else scene.matching.false).any())
            if scene.finite
            else NO_ANSWER
            for scene, any_ in zip(self.scenes(outputs), has_objects.tolist(), strict=True)
        ]
        return has_objects.long(), torch.tensor(seen, dtype=torch.int64, device=outputs.device)

    def applies(self) -> Tensor:
        others = (self.found & self._chosen()).any(1)
        return others | ~self.found.any(1) | (self.kind != "relabel")

    def open_to_patch(self, outputs: Tensor) -> Tensor:
        return (self.answers(outputs) >= 0) & (self.found.any(1) | (self.kind == "appear"))

    def under(self, patched: Tensor) -> Self:
        assert self.unpatched is not None
        if self.ridden:
            return self
        # By a table of summed areas.
        sums = F.pad(patched.ne(self.unpatched).any(1).cumsum(1).cumsum(2), (1, 0, 1, 0))
        rows = torch.arange(len(sums), device=sums.device)[:, None]
        left, top, right, bottom = self.label[..., :4].round().long().unbind(2)
        under = sums[rows, bottom, right] - sums[rows, top, right]
        under += sums[rows, top, left] - sums[rows, bottom, left]
        return replace(self, covered=under > _COVERED * area(self.label))

    def _likeliest(self, dense: Tensor) -> Tensor:
        """So that time and memory do not grow with a large detector's background."""
        if dense.shape[1] <= _CANDIDATES:
            return dense
        odds = dense.detach()[..., ODDS]
        merit = odds.amax(2)
        if self.target is not None:
            merit.scatter_(1, odds[..., self.target].topk(_APPEARING).indices, math.inf)
        return dense.take_along_dim(merit.topk(_CANDIDATES, sorted=False).indices[..., None], 1)

    def _outranked(self, dense: Tensor) -> Tensor:
        """Higher as false boxes pass the objects, and as those sink."""
        boxes, odds, classes = dense[..., EDGES], self._odds(dense), self.label[..., 4].long()
        false = ranking.likeliest_false(odds, boxes, self.label, self.reading, _RIVALS)
        fit = iou(boxes[:, :, None], self.label[:, None, :, :4])
        own = self._reported(odds).gather(2, _classes(self.label, fit))
        presence = (own + F.logsigmoid(ranking.STEEP * (fit - MATCH))).logsumexp(1)
        left = 2 * ranking.precisions(presence, classes, false) + _SINKING * _above(presence)
        weights = ranking.class_weights(classes, self._chosen())
        raised = (false.share * ranking.step(false.odds)).mean(1)
        return torch.where(weights.any(1), -(weights * left).sum(1), raised)

    def _vanished(self, dense: Tensor) -> Tensor:
        """Less a smooth count of the boxes that stay, false ones too. Sliding away gains little."""
        places = torch.cat([self.label, self.false_boxes], 1)
        weights = torch.cat([self._chosen(), counted(self.false_boxes)], 1)
        fit = iou(dense[:, :, None, EDGES].detach(), places[:, None, :, :4])
        presence = _presence(self._odds(dense).amax(2, keepdim=True), fit, 3 * NEARBY)
        left = ranking.step(presence / ranking.NEAR) + 3 * _SINKING * _above(presence)
        return -(weights * left).sum(1)

    def _appeared(self, dense: Tensor) -> Tensor:
        """A smooth count of the confident false boxes."""
        odds = self._odds(dense)
        if self.target is not None:
            others = torch.arange(odds.shape[2], device=odds.device) != self.target
            odds = self._reported(odds).masked_fill(others, _NEVER)
        false = ranking.likeliest_false(
            odds, dense[..., EDGES], self.label, self.reading, _APPEARING
        )
        return (false.share * ranking.step(false.odds / ranking.NEAR)).sum(1)

    def _odds(self, dense: Tensor) -> Tensor:
        """Over those of a box that is just confident."""
        return dense[..., ODDS].clamp_min(_NEVER) - math.log(self.min_score / (1 - self.min_score))

    def _reported(self, odds: Tensor) -> Tensor:
        """Where a candidate has only its likeliest class, any other fades as it falls behind."""
        has_rivals = self.reading.exclusive and odds.shape[2] > 1
        return odds + F.logsigmoid(odds - ranking.rival_odds(odds)) if has_rivals else odds

    def _ways(self) -> tuple[str, ...]:
        # Where a box fits well, "any" feels only its score, though it may be easy to move.
        return {"any": ("any", "move"), "appear": ()}.get(self.kind, (self.kind,))

    def _chosen(self) -> Tensor:
        return counted(self.label) & (
            self.label[..., 4] != (-1 if self.target is None else self.target)
        )

    def _wants_boxes(self) -> Tensor:
        """An image in which nothing is found has only false boxes to fear."""
        return (~self.found.any(1) & (self.unpatched is None)) | (self.kind == "appear")

    def _read(self, dense: Tensor) -> tuple[Tensor, Tensor]:
        """The log-odds by which each class is shown, and N x candidates x objects IoUs."""
        odds = self._odds(dense)
        # A class must beat its rivals too. But some class always does, so none vanishes that way.
        if self.reading.exclusive and odds.shape[2] > 1 and self.kind != "vanish":
            odds = odds - ranking.rival_odds(odds).clamp_min(0)
        return odds, iou(dense[:, :, None, EDGES], self.label[:, None, :, :4])

    def _exact(self, kind: str, odds: Tensor, fit: Tensor) -> Tensor:
        """N x objects margins."""
        classes = _classes(self.label, fit)
        own = odds.gather(2, classes)
        lost = -_shown(own, fit, MATCH) if kind != "move" else -_shown(8 * own, fit, MATCH) / 2
        if self.kind == "any":
            return lost
        fits = (fit >= MATCH).int()
        taken = fits.sum(2, keepdim=True) > fits  # by another object
        beside = _shown(own.masked_fill(taken, _NEVER), fit, NEARBY)
        if kind == "move":
            return lost.minimum(beside)
        other = _shown(self._others(odds, classes).masked_fill(taken, _NEVER), fit, MATCH)
        return lost.minimum(other if kind == "relabel" else -beside.maximum(other))

    def _left(self, kind: str, odds: Tensor, fit: Tensor) -> Tensor:
        """N x objects: how far each is from the goal, smoothly."""
        classes = _classes(self.label, fit)
        own = odds.gather(2, classes)
        if kind == "vanish":  # nothing of any class may stay near it
            return _above(_presence(odds.logsumexp(2, keepdim=True), fit, 3 * NEARBY))
        if kind == "move":  # it stays confident, and slides away
            claims = F.logsigmoid(4 * own.detach()) + _STEEP / 2 * (fit - MATCH)
            return _above(claims.logsumexp(1)) + _unclaimed(own, fit, 3 * NEARBY)
        if kind == "relabel":  # it must lose by its odds, as its box is still needed
            other = _unclaimed(self._others(odds, classes), fit, MATCH + NEARBY)
            return _above(_presence(own, fit.detach(), 3 * NEARBY)) + other
        return _above(_presence(own, fit, MATCH))

    def _others(self, odds: Tensor, classes: Tensor) -> Tensor:
        """For each candidate and object, the odds of the class that it is to be taken for."""
        if self.target is not None:
            return odds[..., self.target, None].expand_as(classes)
        best, which = F.pad(odds, (0, 1), value=_NEVER).topk(2, 2)
        return torch.where(which[..., :1] == classes, best[..., 1:], best[..., :1])

    def _false(self, odds: Tensor, dense: Tensor, boxes: Tensor) -> Tensor:
        """N x pairs: the odds of each candidate and class that is far from all of these boxes."""
        fit = iou(dense[:, :, None, EDGES].detach(), boxes[:, None, :, :4])
        fit = fit * (boxes[:, None, :, 4] >= 0)
        nearest = torch.zeros_like(odds).scatter_reduce_(2, _classes(boxes, fit), fit, "amax")
        false = odds.masked_fill(nearest > MATCH - NEARBY, _NEVER)
        return false.flatten(1) if self.target is None else false[..., self.target]

    def _unraised(self, odds: Tensor, dense: Tensor, count: int) -> Tensor:
        """What the `count` likeliest false boxes still lack."""
        false = self._false(odds, dense, self.label)
        return _below(false.topk(min(count, false.shape[1])).values.clamp_min(-50)).mean(1)


def padded(truths: Sequence[Tensor]) -> Tensor:
    """Each image's objects x 6 as one tensor, with room for at least one object."""
    result = torch.zeros(len(truths), max([1, *map(len, truths)]), 6)
    result[..., 4] = -1
    for row, truth in zip(result, truths, strict=True):
        row[: len(truth)] = truth
    return result


def _as_aims(false_box: Tensor, ways: Sequence[Tensor]) -> Tensor:
    """Object by object, so that an aim's number, which seeds its draws, ignores the padding."""
    objects = [torch.stack(list(ways), 2).flatten(1)] if ways else []
    return torch.cat([false_box[:, None], *objects], 1)


def _classes(boxes: Tensor, fit: Tensor) -> Tensor:
    return boxes[:, None, :, 4].long().clamp_min(0).expand_as(fit)


def _shown(odds: Tensor, fit: Tensor, least: float) -> Tensor:
    """Above 0 where some candidate is both confident and close enough."""
    return odds.minimum(_STEEP * (fit - least)).amax(1)


def _presence(odds: Tensor, fit: Tensor, least: float) -> Tensor:
    """The same, smoothly."""
    return (odds + F.logsigmoid(_STEEP * (fit - least))).logsumexp(1)


def _unclaimed(odds: Tensor, fit: Tensor, least: float) -> Tensor:
    """What an object lacks of having a box. Odds are capped, so that none makes up for a miss."""
    return _below(_presence(2 * _RAISED - F.softplus(2 * _RAISED - odds), fit, least))


def _above(odds: Tensor) -> Tensor:
    return F.softplus(odds + _BURIED)


def _below(odds: Tensor) -> Tensor:
    return F.softplus(_RAISED - odds)
