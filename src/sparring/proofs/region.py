"""Where a network's entry can be, when each image stays within its ball and within [0, 1]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.proofs.layers import Affine, Box
from sparring.proofs.rows import Rows, total

_NEWTON_STEPS = 3


@dataclass(frozen=True)
class Region:
    """A box. Under L2 it is also within `error` of `centre + reach * d`, for some |d| <= 1."""

    box: Box
    centre: Tensor | None = None
    reach: Tensor | None = None
    error: Tensor | None = None

    def through(self, layer: Affine) -> Box | None:
        """The values of a layer with weights that reads the entry, by Cauchy and Schwarz."""
        if self.centre is None or self.reach is None or self.error is None:
            return None
        middle = layer(self.centre)
        squares = layer.linear([self.reach.square()], torch.square)
        radius = squares.clamp_min(1e-30).sqrt() + layer.linear([self.error], torch.abs)
        return Box(middle, middle).widened(radius)

    def lowest(self, rows: Rows) -> Tensor:
        """The least of each row. The region is that of one image, or has an image for each row."""
        lower, upper = self.box
        weights, sizes = rows.weights, rows.weights.abs()
        in_box = rows.dot((upper + lower) / 2) - total(sizes * rows.see((upper - lower) / 2))
        if self.centre is None or self.reach is None or self.error is None:
            return in_box
        # The most of gain . d over |d| <= 1 and 0 <= d <= room. For any price p > 0 that is at most
        # p / 2 + the sum of each value's own best of gain * d - p * d^2 / 2.
        reach = self.reach.clamp_min(1e-12)
        down, up = (self.centre - lower) / reach, (upper - self.centre) / reach
        gain = (sizes * rows.see(reach)).flatten(1)
        room = torch.where(weights > 0, rows.see(down), rows.see(up)).flatten(1).clamp(0, 1)
        price = _price(gain.detach(), room)
        step = torch.minimum(gain.detach() / price, room)
        # Written so that its gradient is right with `step` held still.
        fall = total(gain * step - price * step.square() / 2) + price[:, 0] / 2
        in_ball = rows.dot(self.centre) - fall - total(sizes * rows.see(self.error))
        return torch.maximum(in_box, in_ball)


def _price(gain: Tensor, room: Tensor) -> Tensor:
    """R x 1: near the one at which the best steps have a length of 1."""
    price: Tensor = gain.norm(dim=1, keepdim=True).clamp_min(1e-20)
    for _ in range(_NEWTON_STEPS):
        walled = gain >= price * room
        left = 1 - (room * walled).square().sum(1, keepdim=True)
        free = (gain * ~walled).norm(dim=1, keepdim=True)
        price = torch.minimum(price, free * left.clamp_min(1e-6).rsqrt()).clamp_min(1e-20)
    return price
