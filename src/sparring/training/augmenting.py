"""Changes that keep an image's class, drawn from its key."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sparring.core import randomness
from sparring.core.rows import choose


def _flip(x: Tensor, keys: Tensor) -> Tensor:
    return choose(randomness.uniform(keys) < 0.5, x.flip(3), x)


def _shift(x: Tensor, keys: Tensor) -> Tensor:
    """By up to a twelfth of each side. What comes into view repeats the nearest edge."""
    draws = randomness.uniform(keys, (2, 1))
    for axis, length in enumerate(x.shape[2:]):
        most = max(1, length // 12)
        offset = (draws[:, axis] * (2 * most + 1)).long() - most
        source = (torch.arange(length, device=x.device) + offset).clamp_(0, length - 1)
        source = source[:, None, :, None] if axis == 0 else source[:, None, None, :]
        x = x.gather(2 + axis, source.expand_as(x))
    return x


AUGMENTATIONS = {"flip": _flip, "shift": _shift}


def augmented(x: Tensor, keys: Tensor, names: Sequence[str]) -> Tensor:
    for name in names:
        x = AUGMENTATIONS[name](x, randomness.derive(keys, name))
    return x
