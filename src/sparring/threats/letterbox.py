"""The threat to a letterboxed image: an attacker cannot reach the padding."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core.padding import padding_of
from sparring.core.preprocessing import Preprocessing
from sparring.threats.ball import Ball


@dataclass(frozen=True)
class UnpaddedBall(Ball):
    preprocessing: Preprocessing

    def project(self, x: Tensor, point: Tensor) -> Tensor:
        return super().project(x, self.within_reach(x, point))

    def within_reach(self, x: Tensor, point: Tensor) -> Tensor:
        return torch.where(padding_of(x, self.preprocessing), x, point)

    def contains(self, x: Tensor, point: Tensor) -> Tensor:
        moved = ((point - x).abs() > 1e-6) & padding_of(x, self.preprocessing)
        return super().contains(x, point) & ~moved.flatten(1).any(1)


def ball_for(preprocessing: Preprocessing, norm: str, eps: float) -> Ball:
    if preprocessing.fit == "letterbox":
        return UnpaddedBall(norm, eps, preprocessing)
    return Ball(norm, eps)
