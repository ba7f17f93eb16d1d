"""What an attack on a segmenter is after: the pixels that it gets right.

A count of pixels has no gradient, so each pixel pulls by the slope of a smooth step at its lead:
the best rival's score less the label's. The step is narrow, so that pixels out of reach take
nothing from the others. Every width is a share of the leads, so the scores' scale does not matter.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from sparring.core.masks import IGNORED, answered, enlarged
from sparring.core.rows import row_sum
from sparring.tasks.goal import HARMED, NO_ANSWER, UNHARMED, Goal

# As a climb starts and ends, in units of the mean lead that the unturned pixels lack:
_AHEAD = (0.7, 0.02)  # the width of the step before a pixel turns
_BEHIND = (0.35, 0.015)  # and after
_RIVALS = (0.65, 0.08)  # how far behind the best rival another still shares in the pull
_NEAR = 0.08  # how far from the deciding pixel's lead another counts as about as near
_TAIL = 4  # the power by which a far pixel's pull falls
_RARITY = 0.2  # the power by which a class with few pixels counts for more, as it does in mIoU
_FAINTEST = -20.0  # an exponent below which pulls would be denormal, and slow
_TINY = 1e-30


@dataclass(frozen=True, kw_only=True)
class PixelGoal(Goal):
    """`label` is N x H x W, and outputs are N x classes x h x w. An image has one aim."""

    right: Tensor  # N x H x W: the pixels that are right with no attack
    tolerance: float  # the share of those that an image may lose
    target: int | None = None  # only its pixels count; or, if it `appears`, those that become it
    appears: bool = False

    is_count = True

    def margins(self, outputs: Tensor) -> Tensor:
        """That of the pixel whose loss would pass the tolerance."""
        return self._deciding(self._leads(enlarged(outputs.detach(), self._size))[0]).flatten(1)

    def margin(self, outputs: Tensor) -> Tensor:
        """With the mean gradient of the pixels that are about as near to turning as that one."""
        scores = enlarged(outputs, self._size)
        leads, rivals = self._leads(scores.detach())
        margin, exposed = self._deciding(leads), self._exposed()[:, None]
        apart = (leads - margin).abs_()
        unit = _mean(apart, exposed)
        pull = exposed * _falling(apart / (_NEAR * unit))
        return self._pulled(scores, margin, pull, rivals.div_(_RIVALS[1] * unit))

    def loss(self, outputs: Tensor) -> Tensor:
        """The share of the pixels that have turned."""
        scores = enlarged(outputs, self._size)
        leads, rivals = self._leads(scores.detach())
        wanted, turned = self._wanted()[:, None], leads > 0
        unit = _mean(-leads, wanted & ~turned)
        ahead, behind, among = (
            unit * first * (last / first) ** self.progress
            for first, last in (_AHEAD, _BEHIND, _RIVALS)
        )
        pull = (1 - leads / behind).clamp_min_(_FAINTEST).sigmoid_()
        pull *= _falling(leads.neg().clamp_min_(0) / ahead) * wanted * self._rarity()
        return self._pulled(scores, _mean(turned, wanted), pull, rivals.div_(among))

    def answers(self, outputs: Tensor) -> Tensor:
        """An image with no right pixel is wrong as it stands."""
        masks, exposed = answered(outputs, self._size), self._exposed()
        lost = (exposed & self._turned(masks)).sum((1, 2))
        harmed = (lost > self._spare()) | ~exposed.flatten(1).any(1)
        unknown = (masks == IGNORED).flatten(1).any(1)
        return torch.where(harmed, HARMED, UNHARMED).masked_fill(unknown, NO_ANSWER)

    def damage(self, outputs: Tensor) -> Tensor:
        masks = answered(outputs, self._size)
        turned = (self._turned(masks) & self._wanted()).sum((1, 2)).float()
        return turned.masked_fill((masks == IGNORED).flatten(1).any(1), -math.inf)

    def applies(self) -> Tensor:
        return self._wanted().flatten(1).any(1)

    def under(self, patched: Tensor) -> Self:
        assert self.unpatched is not None
        return replace(self, right=self.right & patched.eq(self.unpatched).all(1))

    @property
    def _size(self) -> tuple[int, ...]:
        return self.label.shape[1:]

    def _wanted(self) -> Tensor:
        """The pixels that the attacker wants to turn, or to keep turned."""
        labelled = self.label != IGNORED
        if self.target is None:
            return labelled
        return labelled & ((self.label == self.target) != self.appears)

    def _exposed(self) -> Tensor:
        return self.right if self.target is None else self.right & self._wanted()

    def _turned(self, masks: Tensor) -> Tensor:
        return masks.eq(self.target or 0) if self.appears else masks != self.label

    def _spare(self) -> Tensor:
        share = self.tolerance * self._exposed().sum((1, 2)).cpu().double()
        return share.long().to(self.right.device)

    def _deciding(self, leads: Tensor) -> Tensor:
        leads = leads.masked_fill(~self._exposed()[:, None], -math.inf).flatten(1)
        highest = leads.topk(int(self.tolerance * leads.shape[1]) + 1).values
        return highest.gather(1, self._spare()[:, None])[..., None, None]

    def _rarity(self) -> Tensor:
        labels = self.label.flatten(1)
        ones = torch.ones_like(labels, dtype=torch.float32)
        counts = ones.new_zeros(len(labels), IGNORED + 1).scatter_add_(1, labels, ones)
        rarity = (counts / labels.shape[1] + 0.005) ** (0 if self.appears else -_RARITY)
        return rarity.gather(1, labels).view_as(self.label[:, None])

    def _own(self, classes: int) -> Tensor:
        """The class that each pixel is to leave, or to take if it `appears`."""
        own = self.label if self.target is None else torch.full_like(self.label, self.target)
        return own.clamp_max(classes - 1)[:, None]

    def _leads(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """N x 1 x H x W, above 0 where a pixel has turned; and each rival's score less the best."""
        own = self._own(scores.shape[1])
        rivals = scores.scatter(1, own, -math.inf)
        leads = (best := rivals.amax(1, keepdim=True)) - scores.gather(1, own)
        return leads.neg_() if self.appears else leads, rivals.sub_(best)

    def _pulled(self, scores: Tensor, value: Tensor, pull: Tensor, rivals: Tensor) -> Tensor:
        """`value`, with the gradient of the mean lead by `pull`. It overwrites `rivals`."""
        pull = pull / row_sum(pull).clamp_min_(_TINY) * (-1 if self.appears else 1)
        shares = rivals.clamp_min_(_FAINTEST).exp_()
        shares.mul_(pull / shares.sum(1, keepdim=True))
        gradient = shares.scatter_(1, self._own(scores.shape[1]), -pull)
        pulled: Tensor = _WithGradient.apply(scores, value.flatten(), gradient)
        return pulled


class _WithGradient(torch.autograd.Function):
    """Autograd would keep several copies of the scores, which are the largest tensor there is."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, value: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(gradient)
        return value.where(gradient.sum((1, 2, 3)).isfinite(), math.nan)

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * weight.view(-1, 1, 1, 1), None, None


def _mean(values: Tensor, among: Tensor) -> Tensor:
    total = row_sum(values.float().nan_to_num(0, 0, 0) * among)
    return (total / row_sum(among).clamp_min_(1)).clamp_min_(_TINY)


def _falling(distance: Tensor) -> Tensor:
    return (1 + distance.clamp_max(1e3) / _TAIL) ** -_TAIL
