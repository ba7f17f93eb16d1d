"""The directions that a query attack tries: where it starts, and its belief about the gradient.

The belief is Gaussian, with a variance for each spatial frequency. Each answer updates it as in a
Kalman filter whose covariance is kept diagonal (Opper, "A Bayesian approach to on-line learning",
1998), so a query costs three Fourier transforms however many came before it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import fftfreq, irfftn, rfftfreq, rfftn

from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.core.rows import row_sum
from sparring.tasks.goal import loss, margin
from sparring.threats import Ball
from sparring.threats.geometry import GEOMETRIES, Radius

_AXES = (1, 2, 3)  # across the channels, frequency 0 is brightness and the others are colour
# In cycles for each pixel: where the gradient's power falls off, and that of its colours.
_FINEST, _FINEST_COLOUR = 0.22, 0.05
_CENTRED = 0.4  # objects are seldom in the corners
_LEARNT = 0.5  # of a dimension, by each query
_HARD = 3.0  # how soon a value of the gradient takes a Linf change to its limit
# Each with its period in pixels and its angle in half turns. Fine stripes confuse most networks
# that were not hardened. The others start from blotches, which have the period 0.
_GRATINGS = (
    *((3, 0), (3, 0.5), (4, 0.25), (0, 0), (4, 0), (4, 0.5)),
    *((4, 0.75), (0, 0), (7, 0), (7, 0.5), (3, 0.25), (3, 0.75)),
)
_RIVALS, _TRANSFER_STEPS = 5, 12  # on a surrogate
_BROAD = 1.5


def normalised(field: Tensor) -> Tensor:
    """Each row at a root mean square of 1."""
    return field * (field.square().mean(_AXES, keepdim=True) + 1e-30).rsqrt()


def furthest(ball: Ball, x: Tensor, slope: Tensor, radius: Radius, hard: Radius = 0.0) -> Tensor:
    """The point within `radius` that goes furthest along a normalised slope.

    Under Linf, values of the slope that are near 0 move less, unless it is `hard`.
    """
    stretch = (_HARD + 30 * hard) * radius if ball.norm == "linf" else 30.0
    return GEOMETRIES[ball.norm].project(x, ball.within_reach(x, x + stretch * slope), radius)


class Covariance(NamedTuple):
    """Of noise that has this spectrum, and is then multiplied by the envelope."""

    spectrum: Tensor  # C x H x (W / 2 + 1)
    envelope: Tensor  # N x (1 or C) x H x W

    def draw(self, keys: Tensor) -> Tensor:
        white = torch.view_as_complex(randomness.uniform(keys, (*self.spectrum.shape, 2)) - 0.5)
        return normalised(self._filtered(white, self.spectrum.sqrt()))

    def times(self, change: Tensor) -> Tensor:
        return self._filtered(rfftn(self.envelope * change, dim=_AXES), self.spectrum)

    def _filtered(self, waves: Tensor, gains: Tensor) -> Tensor:
        shape = (len(gains), *self.envelope.shape[2:])
        field: Tensor = irfftn(waves * gains, shape, _AXES)
        return field * self.envelope


def prior(ball: Ball, x: Tensor) -> Covariance:
    """What the gradients of image models have in common."""
    frequency = _frequencies(x)
    bright = 1 / (1 + (frequency / _FINEST) ** 4)
    coloured = 2 * bright / (1 + (frequency / _FINEST_COLOUR) ** 2)
    spectrum = torch.stack([bright, *[coloured] * (x.shape[1] - 1)])
    down, across = (torch.linspace(-1, 1, side, device=x.device) for side in x.shape[2:])
    envelope = (-_CENTRED * (down[:, None] ** 2 + across**2)).exp()
    reachable = (ball.within_reach(x, x + 1) != x).any(1, keepdim=True)
    return Covariance(spectrum / spectrum.mean(), normalised(envelope * reachable))


def narrowed(spectrum: Tensor) -> Tensor:
    """What is left to learn after one more query. The strongest frequencies are learnt first."""
    power = spectrum.square()
    return spectrum * (1 - _LEARNT / 2 * power / power.sum())


def broad(x: Tensor) -> Tensor:
    """A spectrum by which to vary a surrogate's gradient: mostly as a whole, or over regions."""
    cycles = _frequencies(x) * max(x.shape[2:])
    bright = (1 + cycles.square()) ** -_BROAD
    spectrum = torch.stack([bright, *[0.3 * bright] * (x.shape[1] - 1)])
    return spectrum / spectrum.mean()


def patterns(x: Tensor, keys: Tensor, belief: Covariance) -> list[Tensor]:
    """Slopes to start from, which need no knowledge of the model."""
    down, across = (torch.arange(side, device=x.device) for side in x.shape[2:])

    def pattern(number: int, period: int, angle: float) -> Tensor:
        if not period:
            return belief._replace(spectrum=belief.spectrum**2).draw(
                randomness.derive(keys, number)
            )
        along = down[:, None] * math.sin(math.pi * angle) + across * math.cos(math.pi * angle)
        wave = (2 * math.pi / period * along + 0.3).sin()
        return normalised(wave * belief.envelope).expand_as(x)

    return [pattern(number, *each) for number, each in enumerate(_GRATINGS)]


def transferred(surrogate: Oracle, ball: Ball, state: State, *, graded: bool) -> list[Tensor]:
    """The surrogate's slopes: against all aims at once, and towards each of the nearest.

    Each is the mean gradient along an attack that follows that mean, which is dual averaging.
    """
    x, goal = state.x, state.goal
    attacks = [(goal, loss)]
    if goal.aim is None and not graded:
        margins = goal.margins(surrogate.scores(x))
        aims = margins.argsort(dim=1, descending=True, stable=True)[:, :_RIVALS]
        attacks += [(goal.aimed(aim), margin) for aim in aims.T[: margins.shape[1] - 1]]
    slopes = []
    for aimed, objective in attacks:
        total, point = torch.zeros_like(x), x
        for step in range(_TRANSFER_STEPS):
            gradient = surrogate.read(point, aimed, objective, 0.2).gradient
            total += (step + 1) * normalised(ball.within_reach(x, x + normalised(gradient)) - x)
            point = furthest(ball, x, normalised(total), ball.eps, 1.0)
        slopes.append(normalised(total))
    return slopes


def dot(first: Tensor, second: Tensor) -> Tensor:
    return row_sum(first * second)


def _frequencies(x: Tensor) -> Tensor:
    height, width = x.shape[2:]
    return torch.hypot(fftfreq(height)[:, None], rfftfreq(width)).to(x.device)
