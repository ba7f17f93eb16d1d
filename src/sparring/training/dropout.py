"""Dropout whose mask follows the image, so that the number of ranks does not change the result."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core import randomness


class KeyedDropout:
    def __init__(self, networks: nn.Module) -> None:
        self._layers = [
            part for part in networks.modules() if type(part) is nn.Dropout and 0 < part.p < 1
        ]
        self._keys: Tensor

    def attach(self) -> None:
        for layer in self._layers:
            vars(layer)["forward"] = partial(self._forward, layer)

    def detach(self) -> None:
        for layer in self._layers:
            vars(layer).pop("forward", None)

    def follow(self, keys: Tensor) -> None:
        """Take the keys of the rows that come next."""
        self._keys = keys

    def _forward(self, layer: nn.Dropout, x: Tensor) -> Tensor:
        if not layer.training or x.shape[:1] != self._keys.shape:
            return F.dropout(x, layer.p, layer.training)
        self._keys = randomness.derive(self._keys, 0)
        kept = randomness.uniform(self._keys, x.shape[1:]) > layer.p
        return x * (kept.to(x.dtype) / (1 - layer.p))
