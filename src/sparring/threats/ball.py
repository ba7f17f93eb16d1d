"""What an attacker may do: change an image by at most eps in a norm, within [0, 1]."""

import math
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from sparring.core import randomness
from sparring.core.errors import InputError
from sparring.options.checks import check_eps
from sparring.threats.geometry import GEOMETRIES, Radius

_ORDERS = {"linf": math.inf, "l2": 2, "l1": 1}


@dataclass(frozen=True)
class Ball:
    norm: str
    eps: float

    def __post_init__(self) -> None:
        if self.norm not in GEOMETRIES:
            raise InputError(f"Unknown norm {self.norm!r}. Choose from {', '.join(GEOMETRIES)}.")
        if not (isinstance(self.eps, Real) or getattr(self.eps, "ndim", None) == 0):
            raise InputError(f"eps is a {type(self.eps).__name__}. Give a number, such as 8 / 255.")
        check_eps(self.eps, self.norm)

    def sample(self, x: Tensor, keys: Tensor, *, rim: bool = False) -> Tensor:
        """A random point around each image: inside the ball, or on its rim."""
        if self.norm == "linf" and not rim:  # a cube's values are independent
            return self.project(x, x + self.eps * (2 * randomness.uniform(keys, x.shape[1:]) - 1))
        noise = GEOMETRIES[self.norm].noise(x, keys, self.eps)
        if not rim:
            noise = noise * randomness.uniform(randomness.derive(keys, "depth"), (1, 1, 1))
        return self.project(x, x + noise)

    def project(self, x: Tensor, point: Tensor) -> Tensor:
        """The allowed point nearest to `point`."""
        return GEOMETRIES[self.norm].project(x, point, self.eps)

    def step(self, point: Tensor, gradient: Tensor, length: Radius) -> Tensor:
        """Move uphill by `length`, in the units of eps. The result is not projected."""
        return point + length * GEOMETRIES[self.norm].direction(point, gradient, self.eps)

    def distance(self, x: Tensor, point: Tensor) -> Tensor:
        """Each row's distance in float64. L0 counts pixels, whatever their channels."""
        change = point.cpu().double() - x.cpu().double()  # not every device has float64
        if self.norm == "l0":
            return (change != 0).any(1).sum((1, 2)).double()
        length: Tensor = torch.linalg.vector_norm(change, _ORDERS[self.norm], dim=(1, 2, 3))
        return length

    def within_reach(self, x: Tensor, point: Tensor) -> Tensor:
        """`point`, with any pixels that no attacker can touch as they are in `x`."""
        return point

    def contains(self, x: Tensor, point: Tensor) -> Tensor:
        """Whether each row is allowed, up to float32 rounding. The check on `project`."""
        in_box = ((point >= 0) & (point <= 1)).flatten(1).all(1)
        in_ball = self.distance(x, point) <= self.eps * (1 + 5e-7) + 1.2e-7
        return in_box & in_ball.to(in_box.device)
