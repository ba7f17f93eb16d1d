"""A network's first layer, which takes the lighting out of an image. So eps stays in pixels."""

import math

import torch
from torch import Tensor, nn

from sparring.core.errors import require

_LEAST_ENERGY = 0.3  # of the image's mean, so that flat parts are not blown up into noise


class Standardise(nn.Module):
    """Gives each image mean 0 and variance 1.

    With a `contrast`, each pixel is measured against a Gaussian neighbourhood of that sigma, in
    pixels: local contrast normalisation.
    """

    def __init__(self, contrast: float = 0.0) -> None:
        super().__init__()
        require(0 <= contrast < math.inf, "contrast", contrast, "a sigma in pixels, such as 1.5")
        self.contrast = contrast

    def forward(self, x: Tensor) -> Tensor:
        x = _standardised(x)
        if not self.contrast:
            return x
        detail = _standardised(x - _blurred(x, self.contrast))
        return detail * (_blurred(detail.square(), 2 * self.contrast) + _LEAST_ENERGY).rsqrt()


def lighting_options(first: nn.Module | None) -> dict[str, bool | float]:
    """The keywords that give a built-in network this first layer."""
    if not isinstance(first, Standardise):
        return {"standardise": False}
    return {"standardise": True} | ({"contrast": first.contrast} if first.contrast else {})


def _standardised(x: Tensor) -> Tensor:
    centred = x - x.mean((1, 2, 3), keepdim=True)
    variance = centred.square().mean((1, 2, 3), keepdim=True)
    return centred * (variance + 1 / math.prod(x.shape[1:])).rsqrt()  # finite on a blank image


def _blurred(x: Tensor, sigma: float) -> Tensor:
    """As two matrices whose rows sum to 1, so the edges need no padding."""
    places = (torch.arange(side, device=x.device) for side in x.shape[2:])
    down, across = ((-((at[:, None] - at) / sigma).square() / 2).softmax(1).to(x) for at in places)
    return down @ x @ across.T
