"""The layers that are not linear, and the lines that hold each from below and above.

To bound a row from below, a unit with a positive weight is replaced by its lower line, and one
with a negative weight by its upper line (CROWN: Zhang et al., arXiv 1811.00866).
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.proofs.layers import ROUNDOFF, Box, Layer
from sparring.proofs.rows import Pair, Rows, total

_CURVE_ERROR = 16 * ROUNDOFF  # runtimes approximate sigmoid and tanh, to a few roundings of 1
_NARROW = 1e-30  # a width that may be divided by


@dataclass
class Leeway:
    """What each row may choose at one layer. Every choice in range gives a true bound."""

    slopes: Tensor | None = None  # in [0, 1], shaped as the rows' weights; set by the first pass
    # For a part of the ball: 1 where a ReLU is supposed on, -1 where off, and 0 elsewhere.
    sides: Tensor | None = None
    prices: Tensor | None = None  # 0 or more: the Lagrange multipliers of `sides`
    losses: Tensor | None = None  # left by a pass with `sides`: what each unit's lines cost


@dataclass(frozen=True, kw_only=True)
class Relaxed(Layer):
    def undecided(self, box: Box) -> Tensor:
        """The units of the source on which tighter bounds give tighter lines."""
        return box.upper > box.lower

    def pull(self, rows: Rows, box: Box, leeway: Leeway | None) -> tuple[Rows, Tensor]:
        """Rows on the source, and a constant for each, which together are never above `rows`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Rectifier(Relaxed):
    pointwise = True
    leak: float = 0.0  # in [0, 1]

    def __call__(self, *values: Tensor) -> Tensor:
        return F.leaky_relu(values[0], self.leak) if self.leak else values[0].relu()

    def rounding(self, *boxes: Box) -> Tensor | None:
        return 4 * ROUNDOFF * boxes[0].size if self.leak else None

    def stretch(self, boxes: list[Box], centres: list[Tensor], changes: list[Tensor]) -> Tensor:
        return torch.where(boxes[0].upper > 0, changes[0], self.leak * changes[0])

    def undecided(self, box: Box) -> Tensor:
        return (box.lower < 0) & (box.upper > 0)

    def pull(self, rows: Rows, box: Box, leeway: Leeway | None) -> tuple[Rows, Tensor]:
        below, above = box.lower.clamp_max(0), box.upper.clamp_min(0)
        chord = above / (above - below).clamp_min(_NARROW)  # 0 or 1 for a decided unit
        upper, lift = rows.see(chord), rows.see(-below * chord)
        lower = upper.round()  # whichever of 0 and 1 leaves the smaller area
        if leeway is not None:
            if leeway.slopes is None:
                leeway.slopes = lower.expand_as(rows.weights).clone().requires_grad_()
            lower = torch.where(lift > 0, leeway.slopes.to(lower.dtype), lower)
            if leeway.sides is not None:
                free, on = leeway.sides == 0, (leeway.sides > 0).to(upper.dtype)
                lower, upper, lift = lower.where(free, on), upper.where(free, on), lift * free
        # A leaky unit is a straight line plus a part of a ReLU.
        bent = rows.weights * (1 - self.leak) if self.leak else rows.weights
        negative = bent.clamp_max(0)
        weights = torch.addcmul(bent * lower, negative, upper - lower)
        weights = weights + self.leak * rows.weights if self.leak else weights
        losses = negative * lift
        if leeway is not None and leeway.sides is not None and leeway.prices is not None:
            weights = weights - leeway.prices * leeway.sides
            leeway.losses = (bent.abs() * lift * torch.where(bent < 0, 1, 0.1)).detach()
        return rows.holding(weights), total(losses)


@dataclass(frozen=True, kw_only=True)
class Tanh(Relaxed):
    """A sigmoid is one of these between two scalings."""

    pointwise = True

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].tanh()

    def rounding(self, *boxes: Box) -> Tensor:
        return torch.full_like(boxes[0].lower, 2 * _CURVE_ERROR)

    def stretch(self, boxes: list[Box], centres: list[Tensor], changes: list[Tensor]) -> Tensor:
        nearest = boxes[0].lower.clamp_min(0) + boxes[0].upper.clamp_max(0)  # to 0
        # As tanh(t) <= min(t, 1), no chord from the centre is steeper than this.
        far = centres[0].abs()
        return changes[0] * torch.minimum(1 - nearest.tanh().square(), (1 + far.tanh()) / (1 + far))

    def pull(self, rows: Rows, box: Box, leeway: Leeway | None) -> tuple[Rows, Tensor]:
        lower, upper = rows.see(box.lower), rows.see(box.upper)
        slope = (upper.tanh() - lower.tanh()) / (upper - lower).clamp_min(_NARROW)
        if leeway is not None:
            if leeway.slopes is None:
                leeway.slopes = torch.full_like(rows.weights, 0.5).requires_grad_()
            slope = slope * 2 * leeway.slopes
        # For any slope, the curve is furthest from the line at an end, or where they are parallel.
        parallel = slope.detach().clamp(_NARROW, 1).rsqrt().acosh()
        points = (lower, upper, parallel.clamp(lower, upper), (-parallel).clamp(lower, upper))
        gaps = torch.stack([rows.weights * (point.tanh() - slope * point) for point in points])
        return rows.holding(rows.weights * slope), total(gaps.amin(0))


@dataclass(frozen=True, kw_only=True)
class MaxPool(Relaxed):
    kernel: Pair
    stride: Pair
    padding: Pair = (0, 0)
    ceil_mode: bool = False

    def __call__(self, *values: Tensor) -> Tensor:
        return F.max_pool2d(values[0], self.kernel, self.stride, self.padding, 1, self.ceil_mode)

    def pull(self, rows: Rows, box: Box, leeway: Leeway | None) -> tuple[Rows, Tensor]:
        """From below, the likeliest winner. From above, the chord of max(highest, all the rest)."""
        lower, upper = self._taps(box.lower), self._taps(box.upper)  # taps x 1 x the shape
        likeliest = (lower + upper).argmax(0, keepdim=True)
        top, highest = upper.max(0, keepdim=True)
        start = lower.gather(0, highest)[0]
        floor = upper.scatter(0, highest, -torch.inf).amax(0).maximum(start)
        slope = (top[0] - floor) / (top[0] - start).clamp_min(_NARROW)

        positive, negative = rows.weights.clamp_min(0), rows.weights.clamp_max(0)
        lift = total(negative * rows.see(floor - slope * start))
        taps = torch.arange(len(lower), device=lower.device).view(-1, 1, 1)
        weights = positive[:, :, None] * (rows.see(likeliest[0])[:, :, None] == taps)
        falling = negative * rows.see(slope)
        weights = weights + falling[:, :, None] * (rows.see(highest[0])[:, :, None] == taps)
        size = self._span(rows.weights.shape[2:])
        weights = F.fold(weights.flatten(1, 2).flatten(2), size, self.kernel, stride=self.stride)
        return rows.before(weights, box.lower.shape[1:], self.stride, self.padding), lift

    def _span(self, cells: tuple[int, ...]) -> Pair:
        height, width = ((cells[n] - 1) * self.stride[n] + self.kernel[n] for n in (0, 1))
        return height, width

    def _taps(self, values: Tensor) -> Tensor:
        span, (top, left) = self._span(self.shape[1:]), self.padding
        margins = (left, span[1] - left - values.shape[3], top, span[0] - top - values.shape[2])
        taps = F.unfold(F.pad(values, margins, value=-torch.inf), self.kernel, stride=self.stride)
        return taps.view(1, self.shape[0], -1, *self.shape[1:]).movedim(2, 0)
