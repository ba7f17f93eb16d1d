"""Two searches that estimate the gradient from a model's outputs, one query at a time.

Both try a few patterns first. From then on each query is the best change under the estimate, with
a random slope added, and its outcome corrects the estimate. `ByScores` stays within eps, and reads
how far the objective moved. `ByAnswers` widens the change until half of its queries pass a
threshold, as then each answer tells most, and narrows it again as the estimate improves.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.attacks import directions
from sparring.attacks.directions import Covariance, dot, furthest, normalised
from sparring.core import randomness
from sparring.core.rows import choose
from sparring.threats import Ball

# A sparse change follows only the peaks of a slope, and so needs more jitter.
_SPARSE_JITTER = {"l1": 2.0, "l0": 4.0}
_HEAD_START = 300  # queries that a surrogate's slope is worth
_TRACKING = 0.22  # how fast the anchor follows the queries
_FORGETTING = 2e-4  # as the gradient changes along the way
_WIDEST = 30  # times eps
_GALLOP = 1.3  # by which the radius changes in the opening
_REVIEWED = 4  # times eps
_NEAR = 1.3  # times eps, or times the gain so far
# How far a pattern, and a surrogate's slope, are taken to climb: in standard deviations of chance.
_SURE, _SURE_LENT = 2.5, 10.0
_HINTED = 30.0  # the gradient's power along a surrogate's slope, to that along a random one


class Reply(NamedTuple):
    """What became of a query. All but the point are N x 1 x 1 x 1."""

    point: Tensor
    value: Tensor  # of the objective
    fooled: Tensor
    best: Tensor  # the highest value within eps, before this query


class Probing(ABC):
    """Each tensor has a row for each image. Changes are in units of their radius."""

    opening: int  # queries
    jitter: float  # the random slope's size beside the estimate's, after 100 queries
    cooling: float  # the power of the queries by which that falls

    def __init__(
        self,
        ball: Ball,
        x: Tensor,
        keys: Tensor,
        clean: Tensor,
        misled: Tensor,
        lent: list[Tensor],
        graded: bool,
    ) -> None:
        """`clean` is the objective with no attack, and `lent` holds a surrogate's slopes."""
        self.ball, self.x, self.clean, self.graded = ball, x, clean, graded
        self.misled = misled  # by the image's scores
        self.keys = randomness.derive(keys, type(self).__name__)
        self.belief = Covariance(ball, x)
        self.hint: Tensor | None = None  # a surrogate's slope, to try next
        self.starts = torch.stack([*lent, *directions.patterns(x, self.keys, self.belief)], 1)
        self.lent, self.step = len(lent), 0
        self.slope = self.starts[:, 0]  # the estimate
        self.anchor = torch.zeros_like(x)  # the mean of the latest changes
        self.radius = torch.full_like(clean, ball.eps)  # of the latest query
        self.aside = torch.zeros_like(clean, dtype=torch.bool)  # it is a check, and teaches nothing
        self.gives_up = self.aside.clone()
        self._begin()

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def propose(self) -> Tensor:
        """The next point, which lies within `radius`."""

    @abstractmethod
    def learn(self, reply: Reply) -> None: ...

    def keep(self, rows: Tensor) -> None:
        if self.step > self.opening:
            self.starts = self.starts[:, :0]
        vars(self).update({k: v[rows] for k, v in vars(self).items() if isinstance(v, Tensor)})
        self.belief.envelope = self.belief.envelope[rows]

    @property
    def _may_check(self) -> bool:
        """Near success, some queries go to the estimate itself: fewer as it changes more slowly."""
        return self.step % (8 if self.step < 200 else 16) == 0

    def _jittered(self) -> Tensor:
        keys = randomness.derive(self.keys, "jitter", self.step)
        if self.hint is None:
            noise = self.belief.draw(keys)
        else:
            noise = self.hint * randomness.signs(keys, (1, 1, 1))
        age = (self.step + 10 + _HEAD_START * bool(self.lent)) / 100
        size = self.jitter * _SPARSE_JITTER.get(self.ball.norm, 1) / age**self.cooling
        return normalised(self.slope).addcmul_(noise, size * ~self.aside)

    def _towards(self, slope: Tensor, radius: Tensor) -> Tensor:
        hard = 1.0 if self.step < self.opening else self.aside.float()
        return furthest(self.ball, self.x, slope, radius, hard)

    def _compare(self, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A query's offset from the anchor, the direction in which it corrects the estimate, and
        the standard deviation of its effect. The anchor moves towards it."""
        offset = (point - self.x) / self.radius - self.anchor
        self.anchor = self.anchor.addcmul(offset, _TRACKING * ~self.aside)
        gain = self.belief.times(offset)
        if self.hint is not None:
            values = offset[0].numel()
            power = _HINTED / (1 + self.step / (2 * values**0.5)) / values
            gain.addcmul_(self.hint, dot(self.hint, offset), value=power)
        self.belief.narrow()
        return offset, gain, dot(gain, offset).clamp_min(1e-20).sqrt()

    def _correct(self, gain: Tensor, amount: Tensor) -> None:
        amount = amount.nan_to_num(0, 0, 0) * ~self.aside
        self.slope = (self.slope * (1 - _FORGETTING)).addcmul_(gain, amount)


class ByScores(Probing):
    """It gives up on scores that tie, stall or point away from the boundary.

    The last two are how a defence that bends its scores shows (Chen et al., arXiv 2205.12134).
    """

    jitter, cooling = 0.55, 0.33

    def _begin(self) -> None:
        self.opening, clean = self.starts.shape[1], self.clean
        self.level = torch.full_like(clean, -math.inf)  # the objective at the anchor
        self.best = self.earlier = self.last = clean  # now, at the last review, and the last value
        self.surprise = torch.zeros_like(clean)  # its mean size, in standard deviations
        self.ties = torch.zeros_like(clean)  # their share of late
        self.ahead = self.aside  # whether the model is fooled far along the estimate

    @property
    def _review(self) -> int:
        """1 or -1: at 64 queries and each doubling, two go far along the estimate, each way."""
        due = self.step >= 64 and (self.step // 2).bit_count() == 1 and not self.graded
        return due * (1 - 2 * (self.step % 2))

    def propose(self) -> Tensor:
        self.radius = torch.full_like(self.clean, self.ball.eps)
        if self.step < self.opening:
            return self._towards(self.starts[:, self.step], self.radius)
        gain = (self.best - self.clean).clamp_min(1e-20)
        near = (-self.best < (_NEAR - 1) * gain) | self.graded
        self.aside = near & self._may_check
        if self._review:
            self.aside, self.radius = torch.ones_like(near), _REVIEWED * self.radius
        return self._towards(self._jittered() * (self._review or 1), self.radius)

    def learn(self, reply: Reply) -> None:
        value = reply.value
        self.ties = self.ties.lerp((value == self.last).float(), max(0.05, 1 / (self.step + 2)))
        self.gives_up, self.last = self.ties > 0.5, value
        self.best = reply.best.where(self.radius > self.ball.eps, reply.best.maximum(value))
        if self.step < self.opening:
            better, change = value > self.level, (reply.point - self.x) / self.radius
            start = self.starts[:, self.step]
            size = (value - self.clean).clamp_min(1e-6) / dot(start, change).clamp_min(1e-20)
            self.slope = choose(better, size * start, self.slope)
            self.anchor, self.level = choose(better, change, self.anchor), self.level.maximum(value)
            return

        offset, gain, deviation = self._compare(reply.point)
        rise = (value - self.level).where(~self.aside, 0)
        self.level = self.level + _TRACKING * rise
        surprise = ((rise - dot(self.slope, offset)) / deviation).where(~self.aside, self.surprise)
        rate = max(0.05, 1 / (self.step + 1 - self.opening))
        self.surprise = self.surprise.lerp(surprise.abs(), rate)
        surprise = surprise.clamp(-4 * self.surprise, 4 * self.surprise)  # such as a box's loss
        self._correct(gain, 0.92 * surprise / deviation)
        if self._review > 0:
            self.ahead = reply.fooled
        elif self._review < 0:
            stalled = self.best - self.earlier <= 0.01 * (self.best - self.clean)
            self.misled = stalled | (reply.fooled & ~self.ahead)
            self.gives_up, self.earlier = self.gives_up | self.misled, self.best


class ByAnswers(Probing):
    """The threshold is the best score so far or, if scores have misled, the model's decision."""

    jitter, cooling = 0.44, 0.19

    def _begin(self) -> None:
        self.opening, x, clean = 24, self.x, self.clean
        self.reach = self.radius * _GALLOP  # the radius at which the anchor meets the threshold
        self.passed = self.aside.clone()  # whether any query has
        self.turn = torch.zeros(len(x), dtype=torch.int64, device=x.device)  # among the starts
        self.pace, self.last = torch.ones_like(clean), torch.zeros_like(clean)

    def propose(self) -> Tensor:
        eps = self.ball.eps
        if self.step < self.opening:  # the start that passes at the smallest radius wins
            self.radius = torch.where(self.passed, self.reach / _GALLOP, self.reach).clamp_min(eps)
            return self._towards(self._start(), self.radius)
        self.aside = (self.reach < _NEAR * eps) & self._may_check
        slope = self._jittered()
        offset = (self._towards(slope, self.reach) - self.x) / self.reach - self.anchor
        expected = (0.65 * dot(self.slope, offset) / self._rise()).clamp(-0.3, 0.3)
        self.radius = (self.reach * (-expected).exp()).clamp_min(eps).masked_fill(self.aside, eps)
        return self._towards(slope, self.radius)

    def learn(self, reply: Reply) -> None:
        passes = (reply.value > reply.best) & ~self.misled | reply.fooled & (not self.graded)
        widest = _WIDEST * self.ball.eps
        if self.step < self.opening:
            kept, change = passes | ~self.passed, (reply.point - self.x) / self.radius
            start = self._start()
            sure = torch.where(self.turn < self.lent, _SURE_LENT, _SURE).view_as(kept)
            size = sure * dot(change, change).sqrt() / dot(start, change).clamp_min(1e-20)
            self.slope = choose(kept, size * start, self.slope)
            self.anchor, self.passed = choose(kept, change, self.anchor), self.passed | passes
            wider = (self.reach * _GALLOP).clamp_max(widest).where(~self.passed, self.reach)
            self.reach = self.radius.where(passes, wider)
            self.turn = (self.turn + ~passes.flatten()) % self.starts.shape[1]
            return

        rise, side = self._rise(), torch.where(passes, 1.0, -1.0)
        _, gain, deviation = self._compare(reply.point)
        self._correct(gain, 0.8 * side / deviation)  # the mean of half a Gaussian
        side = side * ~self.aside
        # Equal answers in a row show that the radius lags.
        self.pace = (self.pace * (0.2 * side * self.last + 0.02).exp()).clamp(0.1, 30)
        stride = side * (_TRACKING * self.pace * deviation / rise).clamp_max(0.2)
        moved = self.reach * (self.radius / self.reach) ** _TRACKING * (-stride).exp()
        self.reach, self.last = self.reach.where(self.aside, moved.clamp_max(widest)), side

    def _start(self) -> Tensor:
        return self.starts[torch.arange(len(self.x), device=self.x.device), self.turn]

    def _rise(self) -> Tensor:
        """Of the objective, for each unit of the radius's logarithm."""
        return dot(self.slope, self.anchor).clamp_min(1e-6)
