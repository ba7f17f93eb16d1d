"""Each norm's ball, cut by the box [0, 1]: how to enter it, move in it and return to it.

All functions take N x C x H x W tensors, and a radius that is a float or N x 1 x 1 x 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core import randomness
from sparring.core.rows import in_float64, peak_scaled, row_peak, row_sum, unit_length

Radius = float | Tensor


class Geometry(NamedTuple):
    project: Callable[[Tensor, Tensor, Radius], Tensor]  # (x, point, radius) to the nearest point
    direction: Callable[[Tensor, Tensor, Radius], Tensor]  # (point, gradient, radius) to uphill
    noise: Callable[[Tensor, Tensor, float], Tensor]  # (x, keys, radius) to a change at the rim
    length: Callable[[Tensor], Tensor]  # of a change
    dual_length: Callable[[Tensor], Tensor]  # of a gradient: the most that a unit of length gains


def usable(point: Tensor, gradient: Tensor) -> Tensor:
    """The gradient without the parts that push against a wall of the box."""
    # Floats all the way: on a CPU, comparisons and `where` are several times slower.
    sign = gradient.sign()
    return gradient * (sign.clamp_min(0) - point).mul_(sign).sign_()


def _room(x: Tensor, change: Tensor) -> Tensor:
    """How far each value may move in the direction of `change` before it leaves the box."""
    return (change.sign().clamp_min_(0) - x).abs_()


def _project_linf(x: Tensor, point: Tensor, radius: Radius) -> Tensor:
    return torch.clamp(point, x - radius, x + radius).clamp_(0, 1)


def _project_l2(x: Tensor, point: Tensor, radius: Radius) -> Tensor:
    """The nearest point is clip(x + s * change) for the largest s <= 1 that fits the ball.

    The squared length is concave and piecewise linear in s^2, so Newton's method from 0 rises
    towards that s and never overshoots it.
    """
    change = point - x
    wanted, room = change * change, _room(x, change).square_()
    limit = radius * radius
    share = (limit / row_sum(wanted).clamp_min_(1e-30)).clamp_max_(1)  # s^2
    for _ in range(3):
        reached = wanted * share
        slope = row_sum((room - reached).sign_().clamp_min_(0).mul_(wanted))
        missing = (limit - row_sum(torch.minimum(reached, room))).clamp_min_(0)
        share = (share + missing / slope.clamp_min_(1e-30)).clamp_max_(1)
    return torch.addcmul(x, change, share.sqrt_()).clamp_(0, 1)


def _project_l1(x: Tensor, point: Tensor, radius: Radius) -> Tensor:
    """Shrink every value by one threshold, found by bisection (Croce and Hein, 2103.01208)."""
    change = point - x
    wanted, room = change.abs(), _room(x, change)

    def kept(threshold: Tensor) -> Tensor:
        return torch.minimum((wanted - threshold).clamp_min_(0), room)

    width = 1.001 * row_peak(wanted)  # a threshold that surely keeps nothing
    low = torch.zeros_like(width)
    for _ in range(12):
        width = width / 2
        low = torch.where(row_sum(kept(low + width)) > radius, low + width, low)
    # The blend of the two ends that has the right length.
    inner, outer = kept(low + width), kept(low)
    inside, outside = row_sum(inner), row_sum(outer)
    blend = ((radius * (1 - 1e-6) - inside) / (outside - inside).clamp_min_(1e-30)).clamp_max_(1)
    size = torch.lerp(inner, outer, blend.clamp_min_(0))
    moved = torch.addcmul(x, change.sign(), size).clamp_(0, 1)
    # Adding to x rounds each value, and many roundings can add up to more than the radius.
    limit = in_float64(radius) if isinstance(radius, Tensor) else radius
    over = (row_sum(in_float64((moved - x).abs_())) > limit).to(x.device)
    return torch.where(over, torch.nextafter(moved, x), moved)


def _project_l0(x: Tensor, point: Tensor, radius: Radius) -> Tensor:
    """Keep the pixels whose change brings the result nearest to `point`."""
    clipped = point.clamp(0, 1)
    worth = ((point - x).square_() - (point - clipped).square_()).sum(1, keepdim=True)
    return torch.where(top_pixels(worth, radius), clipped, x)


def top_pixels(worth: Tensor, count: Radius) -> Tensor:
    """A mask of each row's `count` pixels of highest worth (N x 1 x H x W)."""
    flat = worth.flatten(1)
    if not isinstance(count, Tensor):  # then the device need not be read
        chosen = flat.topk(min(int(count), flat.shape[1]), 1).indices
        return torch.zeros_like(flat, dtype=torch.bool).scatter_(1, chosen, True).view_as(worth)
    counts = count.reshape(-1, 1).floor()
    most = min(int(counts.max()), flat.shape[1]) if len(flat) else 0
    wanted = (torch.arange(most, device=worth.device) < counts).expand(len(flat), most)
    mask = torch.zeros_like(flat, dtype=torch.bool)
    return mask.scatter_(1, flat.topk(most, 1).indices, wanted).view_as(worth)


def _sparse_direction(point: Tensor, gradient: Tensor, radius: Radius) -> Tensor:
    """Dense, as the projection does the thinning. A step of one radius moves a value by 1."""
    return peak_scaled(usable(point, gradient)) / torch.as_tensor(radius).clamp_min(1)


def _l1_length(tensor: Tensor) -> Tensor:
    return row_sum(tensor.abs())


def _l2_length(tensor: Tensor) -> Tensor:
    return row_sum(tensor * tensor).sqrt_()


def _changed_pixels(change: Tensor) -> Tensor:
    return row_sum(change.abs().amax(1, keepdim=True).sign_())


def _l2_noise(x: Tensor, keys: Tensor, radius: float) -> Tensor:
    """Grain and blotches. Grain alone is nearly orthogonal to all that a network looks at."""
    channels, height, width = x.shape[1:]
    coarse = (channels, -(-height // 4), -(-width // 4))
    blotches = randomness.normal(randomness.derive(keys, "blotches"), coarse)
    blotches = F.interpolate(blotches, (height, width), mode="bilinear")
    noise = unit_length(randomness.normal(keys, x.shape[1:])) + unit_length(blotches)
    # The box may cut away half of it; the projection takes back what is too much.
    return 1.5 * radius * unit_length(noise)


def _sparse_noise(x: Tensor, keys: Tensor, pixels: float) -> Tensor:
    """Random pixels sent to random corners of the colour cube."""
    chosen = top_pixels(randomness.uniform(keys, (1, *x.shape[2:])), pixels)
    corner = randomness.uniform(randomness.derive(keys, "corner"), x.shape[1:]).round_()
    return (corner - x) * chosen


GEOMETRIES = {
    "linf": Geometry(
        project=_project_linf,
        direction=lambda point, gradient, radius: gradient.sign(),
        noise=lambda x, keys, radius: radius * randomness.signs(keys, x.shape[1:]),
        length=row_peak,
        dual_length=_l1_length,
    ),
    "l2": Geometry(
        project=_project_l2,
        direction=lambda point, gradient, radius: unit_length(usable(point, gradient)),
        noise=_l2_noise,
        length=_l2_length,
        dual_length=_l2_length,
    ),
    "l1": Geometry(
        project=_project_l1,
        direction=_sparse_direction,
        noise=lambda x, keys, radius: _sparse_noise(x, keys, 2 * radius + 1),
        length=_l1_length,
        dual_length=row_peak,
    ),
    "l0": Geometry(
        project=_project_l0,
        direction=_sparse_direction,
        noise=_sparse_noise,
        length=_changed_pixels,
        dual_length=lambda gradient: row_peak(gradient.abs().sum(1, keepdim=True)),
    ),
}
