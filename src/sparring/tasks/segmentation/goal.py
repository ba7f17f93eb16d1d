"""What an attack on a segmenter is after: the pixels that it gets right."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core.masks import IGNORED, answered, enlarged
from sparring.tasks.goal import HARMED, NO_ANSWER, UNHARMED, Goal


@dataclass(frozen=True, kw_only=True)
class PixelGoal(Goal):
    """`label` is N x H x W, and outputs are N x classes x h x w. An image has one aim."""

    right: Tensor  # N x H x W: the pixels that are right with no attack
    tolerance: float  # the share of those that an image may lose

    def margins(self, outputs: Tensor) -> Tensor:
        """That of the pixel whose loss would pass the tolerance."""
        leads = self._leads(outputs).masked_fill(~self.right, -math.inf).flatten(1)
        return leads.sort(1, descending=True).values.gather(1, self._spare()[:, None])

    def margin(self, outputs: Tensor) -> Tensor:
        return self.loss(outputs)

    def loss(self, outputs: Tensor) -> Tensor:
        return (self._leads(outputs).sigmoid() * (self.label != IGNORED)).mean((1, 2))

    def answers(self, outputs: Tensor) -> Tensor:
        """An image with no right pixel is wrong as it stands."""
        masks = answered(outputs, self.label.shape[1:])
        lost = (self.right & (masks != self.label)).sum((1, 2))
        harmed = (lost > self._spare()) | ~self.right.flatten(1).any(1)
        unknown = (masks == IGNORED).flatten(1).any(1)
        return torch.where(harmed, HARMED, UNHARMED).masked_fill(unknown, NO_ANSWER)

    def damage(self, outputs: Tensor) -> Tensor:
        wrong = answered(outputs, self.label.shape[1:]) != self.label
        return (wrong & (self.label != IGNORED)).sum((1, 2)).float()

    def _spare(self) -> Tensor:
        return (self.tolerance * self.right.sum((1, 2)).cpu().double()).long().to(self.right.device)

    def _leads(self, outputs: Tensor) -> Tensor:
        """N x H x W: the best rival's score less the label's."""
        scores = enlarged(outputs, self.label.shape[1:])
        own = self.label.clamp_max(scores.shape[1] - 1)[:, None]
        return scores.scatter(1, own, -math.inf).amax(1) - scores.gather(1, own)[:, 0]
