"""Whether a flat input takes a colour image channel by channel, or pixel by pixel."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from sparring.core.borrowing import borrowed
from sparring.core.errors import InputError, Note
from sparring.core.model import device_of
from sparring.core.outputs import find_tensor
from sparring.loading.options import Shape
from sparring.loading.trial_runs import Probe

_ROWS = 8
_CLEAR = 3  # standard errors
_MEND = (
    "Give --flat-order hwc if it takes the image pixel by pixel, as NumPy flattens one from "
    "Pillow, or chw if it takes one channel after another, as PyTorch flattens one."
)


def check_flat_order(
    network: nn.Module, shape: Shape, probe: Probe, *, is_remote: bool
) -> list[Note]:
    """Channel by channel is the default. A model that is known to want another is refused.

    A trained model's gradients at a pixel and at the one below it are alike. Those lie a row apart
    in a flat input, and a row is `channels` times as long where the pixels come whole.
    """
    if is_remote:
        raise InputError(
            f"The service takes a flat input, in an order that it does not say. {_MEND}"
        )
    channels, _, width = shape
    lead = 0.0  # of channel by channel, in standard errors
    with suppress(RuntimeError, InputError):  # it has no gradients
        slopes = _gradients(network, shape, probe)
        planar, interleaved = (_likeness(slopes, row) for row in (width, channels * width))
        lead = (planar - interleaved) * slopes.shape[1] ** 0.5
    if lead < -_CLEAR:
        raise InputError(f"The model takes a flat input, and its gradients suggest hwc. {_MEND}")
    message = f"The model takes a flat input. It is given each channel in turn, row by row. {_MEND}"
    return [] if lead > _CLEAR else [("flat-input-order", message)]


def _gradients(network: nn.Module, shape: Shape, probe: Probe) -> Tensor:
    """Rows x values, each of its own mixture of the outputs."""
    with borrowed(network):
        x = probe.images(_ROWS, shape).to(device_of(network)).requires_grad_()
        outputs = find_tensor(network(x.clone()))
        probe.passes += _ROWS
        mixture = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
        return torch.autograd.grad(outputs, x, mixture.to(outputs))[0].flatten(1).cpu().double()


def _likeness(slopes: Tensor, apart: int) -> float:
    """The size of their correlation, which is negative where a model is fitted to fine detail."""
    centred = slopes - slopes.mean(1, keepdim=True)
    return abs(float(torch.cosine_similarity(centred[:, apart:], centred[:, :-apart]).mean()))
