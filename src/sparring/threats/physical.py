"""What printing a patch and photographing it do to it (Athalye et al., arXiv 1707.07397)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core import randomness

BLUR_RADIUS = 2  # pixels

_BLUR = (0.3, 1.0)  # the deviation, in the image's pixels
_EXPOSURE = (0.7, 1.15)
_CAST = 0.08  # of each channel, either way
_SHADE = 0.15  # from the middle to each edge, either way
_GLARE = 0.1  # the most by which black is lifted towards white
_NOISE = 0.03  # the largest deviation

# Process inks on white paper, in sRGB, by [no cyan][no magenta][no yellow].
_INKS = (
    (((35, 31, 32), (46, 49, 146)), ((0, 166, 81), (0, 174, 239))),
    (((237, 28, 36), (236, 0, 140)), ((255, 242, 0), (255, 255, 255))),
)


def printable(levels: Tensor) -> Tensor:
    """The colours of C x h x w levels, each 1 less an ink's coverage (Neugebauer's model).

    Every result is a mix of what three inks can print, so no penalty has to keep it there.
    """
    inks = levels.new_tensor(_INKS)[..., None, None] / 255
    if len(levels) == 1:
        return torch.lerp(inks[0, 0, 0].mean(), inks[1, 1, 1].mean(), levels)
    for level in levels:
        inks = inks[0] + (inks[1] - inks[0]) * level
    return inks


def roughness(pixels: Tensor, mask: Tensor) -> Tensor:
    """The mean step between neighbours within the mask: total variation, rounded off at 0."""
    down, across = pixels[:, 1:] - pixels[:, :-1], pixels[:, :, 1:] - pixels[:, :, :-1]
    pairs = (down, mask[1:] * mask[:-1]), (across, mask[:, 1:] * mask[:, :-1])
    total = sum(((step.square() + 1e-4).sqrt() * weight).sum() for step, weight in pairs)
    return total / (2 * len(pixels) * mask.sum())


def photographed(layers: Tensor, keys: Tensor) -> Tensor:
    """Light, blur and noise on N x (C + 1) x h x w: colour times opacity, then opacity."""
    rows, channels, height, width = layers.shape
    draws = randomness.uniform(randomness.derive(keys, "camera"), (5 + channels, 1, 1))
    blur, exposure, glare, noise, right, down, cast = draws.split([1] * 6 + [channels - 1], 1)

    layers = _blurred(layers, _between(_BLUR, blur).view(rows, 1))
    colour, opacity = layers[:, :-1], layers[:, -1:]
    across, below = (torch.linspace(-1, 1, side, device=keys.device) for side in (width, height))
    shade = 1 + _SHADE * ((2 * right - 1) * across + (2 * down - 1) * below[:, None])
    light = _between(_EXPOSURE, exposure) * (1 + _CAST * (2 * cast - 1)) * shade
    grain = randomness.normal(randomness.derive(keys, "grain"), colour.shape[1:])
    colour = torch.lerp(colour * light, opacity, _GLARE * glare) + _NOISE * noise * grain * opacity
    return torch.cat([colour.clamp_min(0).minimum(opacity), opacity], 1)


def _between(ends: tuple[float, float], share: Tensor) -> Tensor:
    return ends[0] + (ends[1] - ends[0]) * share


def _blurred(layers: Tensor, deviation: Tensor) -> Tensor:
    """A Gaussian blur of each row's own width."""
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=layers.device)
    taps = (-0.5 * (offsets / deviation) ** 2).softmax(1).repeat_interleave(layers.shape[1], 0)
    planes = layers.flatten(0, 1)[None]
    planes = F.conv2d(planes, taps[:, None, None], padding=(0, BLUR_RADIUS), groups=len(taps))
    planes = F.conv2d(planes, taps[:, None, :, None], padding=(BLUR_RADIUS, 0), groups=len(taps))
    return planes.view(layers.shape)
