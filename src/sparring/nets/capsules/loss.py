"""The spread loss of Hinton, Sabour and Frosst, and its margin."""

from torch import Tensor

_FIRST_MARGIN, _LAST_MARGIN = 0.2, 0.9


def spread_loss(activations: Tensor, labels: Tensor, margin: float = _LAST_MARGIN) -> Tensor:
    """The mean over the rows of the sum over wrong classes of max(0, margin - lead)^2.

    `activations` are N x classes. The lead is the label's activation less the wrong class's.
    """
    lead = activations.gather(1, labels[:, None]) - activations
    return (margin - lead).clamp_min(0).square().scatter(1, labels[:, None], 0.0).sum(1).mean()


def spread_margin(done: float) -> float:
    """The margin once this share of the run is behind. A small one at first keeps capsules alive."""
    return _FIRST_MARGIN + (_LAST_MARGIN - _FIRST_MARGIN) * min(1.0, done)
