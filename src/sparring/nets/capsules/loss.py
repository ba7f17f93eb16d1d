"""The spread loss of Hinton, Sabour and Frosst, its margin, and a decoder's error."""

from torch import Tensor

from sparring.core.errors import InputError

_FIRST_MARGIN, _LAST_MARGIN = 0.1, 0.5


def spread_loss(activations: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The mean over the rows of the sum over wrong classes of max(0, margin - lead)^2.

    `activations` are N x classes. The lead is the label's activation less the wrong class's.
    """
    lead = activations.gather(1, labels[:, None]) - activations
    return (margin - lead).clamp_min(0).square().scatter(1, labels[:, None], 0.0).sum(1).mean()


def spread_margin(done: float) -> float:
    """The margin once this share of the run is behind.

    The paper's goes from 0.2 to 0.9 over 300,000 steps. A short run learns more with a smaller one.
    """
    return _FIRST_MARGIN + (_LAST_MARGIN - _FIRST_MARGIN) * min(1.0, done)


def reconstruction_error(rebuilt: Tensor, x: Tensor) -> Tensor:
    """Each image's mean squared error."""
    if rebuilt.shape != x.shape:
        size = "x".join(map(str, rebuilt.shape[2:]))
        raise InputError(f"The network's decoder draws images of {size}. Give --size {size}.")
    return (rebuilt - x).square().mean((1, 2, 3))
