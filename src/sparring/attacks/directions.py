"""The directions that a query attack tries: where it starts, and its belief about the gradient.

The belief is Gaussian, with a variance for each spatial frequency. Each answer updates it as in a
Kalman filter whose covariance is kept diagonal (Opper, "A Bayesian approach to on-line learning",
1998), so a query costs three Fourier transforms however many came before it.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import dct
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq

from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.core.rows import peak_scaled, row_sum
from sparring.tasks.goal import loss, margin
from sparring.threats import Ball
from sparring.threats.geometry import GEOMETRIES, Radius

_AXES = (1, 2, 3)
# In cycles for each pixel: where the gradient's power falls off, and that of its colours.
_FINEST, _FINEST_COLOUR = 0.22, 0.06
_COLOURS = (2.2, 3.5)  # the power of red against blue, and of green against both, to brightness's
_CENTRED, _EDGED = 0.4, 0.25  # how far it keeps to the middle, and to the image's own edges
_LEARNT = 0.35  # of a dimension, by each query
_HARD = 4.0  # how soon a value of the gradient takes a Linf change to its limit
# Each with its period in pixels and its angle in half turns. Fine stripes confuse most networks
# that were not hardened. The others start from blotches, which have the period 0.
_GRATINGS = (
    *((3, 0), (3, 0.5), (4, 0.25), (0, 0), (4, 0), (4, 0.5)),
    *((4, 0.75), (0, 0), (7, 0), (7, 0.5), (3, 0.25), (3, 0.75)),
)
_RIVALS, _TRANSFER_STEPS = 4, 12  # on a surrogate


def normalised(field: Tensor) -> Tensor:
    """Each row at a root mean square of 1."""
    return field * (field.square().mean(_AXES, keepdim=True) + 1e-30).rsqrt()


def furthest(ball: Ball, x: Tensor, slope: Tensor, radius: Radius, hard: Radius = 0.0) -> Tensor:
    """The point within `radius` that goes furthest along a normalised slope.

    Under Linf, values of the slope that are near 0 move less, unless it is `hard`.
    """
    stretch = (_HARD + 30 * hard) * radius if ball.norm == "linf" else 30.0
    return GEOMETRIES[ball.norm].project(x, ball.within_reach(x, x + stretch * slope), radius)


class Covariance:
    """Of the gradient: noise with a spectrum, multiplied by each image's envelope.

    It begins with what image models have in common.
    """

    def __init__(self, ball: Ball, x: Tensor) -> None:
        channels, height, width = x.shape[1:]
        frequency = torch.hypot(fftfreq(height)[:, None], rfftfreq(width))
        bright = 1 / (1 + (frequency / _FINEST) ** 4)
        coloured = bright / (1 + (frequency / _FINEST_COLOUR) ** 2)
        colours = [_COLOURS[each % 2] * coloured for each in range(channels - 1)]
        spectrum = torch.stack([bright, *colours]).to(x.device)
        self._spectrum = spectrum / spectrum.mean()  # C x H x (W / 2 + 1)
        self._colours = torch.from_numpy(dct(np.eye(channels), axis=0, norm="ortho")).to(x)
        # Queries are few beside a large image's values, and so keep to the strongest frequencies.
        self._focus = max(1.2, math.log(x[0].numel() / 1000))

        down, across = (torch.linspace(-1, 1, side, device=x.device) for side in (height, width))
        detail = (x - F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)).abs().mean(1, True)
        edges = (normalised(F.avg_pool2d(detail, 5, 1, 2)) + 0.1) ** _EDGED
        middle = (-_CENTRED * (down[:, None] ** 2 + across**2)).exp()
        reachable = (ball.within_reach(x, x + 1) != x).any(1, keepdim=True)
        self.envelope = normalised(edges * middle * reachable)  # N x 1 x H x W

    def draw(self, keys: Tensor) -> Tensor:
        """A random slope for each row, where there is most to learn."""
        white = torch.view_as_complex(randomness.uniform(keys, (*self._spectrum.shape, 2)) - 0.5)
        return normalised(self._field(white * self._wanted().sqrt()))

    def times(self, change: Tensor) -> Tensor:
        return self._field(rfft2(_mixed(self._colours, self.envelope * change)) * self._spectrum)

    def narrow(self) -> None:
        """By what one more query teaches."""
        share = self._spectrum * self._wanted()
        self._spectrum = (self._spectrum * (1 - _LEARNT / 2 * share / share.sum())).clamp_min(1e-6)

    def _wanted(self) -> Tensor:
        return (self._spectrum / self._spectrum.max()) ** self._focus

    def _field(self, waves: Tensor) -> Tensor:
        return _mixed(self._colours.T, irfft2(waves, self.envelope.shape[2:])) * self.envelope


def patterns(x: Tensor, keys: Tensor, belief: Covariance) -> list[Tensor]:
    """Slopes to start from, which need no knowledge of the model."""
    down, across = (torch.arange(side, device=x.device) for side in x.shape[2:])

    def pattern(number: int, period: int, angle: float) -> Tensor:
        if not period:
            return belief.draw(randomness.derive(keys, number))
        along = down[:, None] * math.sin(math.pi * angle) + across * math.cos(math.pi * angle)
        wave = (2 * math.pi / period * along + 0.3).sin()
        return normalised(wave * belief.envelope).expand_as(x)

    return [pattern(number, *each) for number, each in enumerate(_GRATINGS)]


class Surrogate:
    """A similar model's gradients: against all aims at once, and towards each of the nearest."""

    def __init__(self, oracle: Oracle, ball: Ball, state: State, *, graded: bool) -> None:
        self._oracle, self._ball, self._state, goal = oracle, ball, state, state.goal
        self._attacks = [(goal, loss)]
        if goal.aim is None and not graded:
            margins = goal.margins(oracle.scores(state.x))
            aims = margins.argsort(dim=1, descending=True, stable=True)[:, :_RIVALS]
            self._attacks += [(goal.aimed(aim), margin) for aim in aims.T[: margins.shape[1] - 1]]

    def slope(self, rows: Tensor | slice, change: Tensor, turn: int) -> Tensor:
        """Under noise, which keeps what models share. The aims take turns."""
        x, keys = self._state.x[rows], randomness.derive(self._state.keys[rows], "shake", turn)
        noise = change.square().mean(_AXES, True).sqrt() * randomness.signs(keys, x.shape[1:])
        point = self._ball.within_reach(x, (x + change + noise).clamp(0, 1))
        goal, objective = self._attacks[turn % len(self._attacks)]
        gradient = self._oracle.read(point, goal.select(rows), objective, 0.2).gradient
        return normalised(self._ball.within_reach(x, x + normalised(peak_scaled(gradient))) - x)

    def starts(self) -> list[Tensor]:
        """For each aim, the mean slope along an attack that follows that mean (dual averaging)."""
        x, count, starts = self._state.x, len(self._attacks), []
        for aim in range(count):
            total, point = torch.zeros_like(x), x
            for step in range(1, _TRANSFER_STEPS + 1):
                total += step * self.slope(slice(None), point - x, aim - step * count)
                point = furthest(self._ball, x, normalised(total), self._ball.eps, 1.0)
            starts.append(normalised(total))
        return starts


def dot(first: Tensor, second: Tensor) -> Tensor:
    return row_sum(first * second)


def _mixed(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix @ images.flatten(2)).view_as(images)
