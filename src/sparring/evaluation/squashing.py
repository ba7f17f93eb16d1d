"""A model up to its final softmax, sigmoid or tanh, which loses the gradient where it saturates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sparring.attacks.interception import Function, Interceptor
from sparring.core.model import Model
from sparring.core.outputs import as_scores

_SQUASHES: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": partial(torch.softmax, dim=1),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


@dataclass(frozen=True)
class Unsquashed:
    """The scores that go into a model's last squashing function."""

    model: Model
    name: str
    columns: int
    dtype: torch.dtype
    logged: bool  # the model takes the logarithm of what comes out

    def __call__(self, x: Tensor) -> Tensor:
        with _LastSquash() as watcher:
            self.model(x)
        assert watcher.given is not None
        return as_scores(watcher.given.reshape(len(x), -1), probabilities=False)

    def squashed(self, logits: Tensor) -> Tensor:
        """The model's scores, if it does nothing more after that function."""
        output = _SQUASHES[self.name](logits[:, -self.columns :].to(self.dtype))
        if self.logged:
            return as_scores(output.log(), probabilities=False)
        return as_scores(output, probabilities=self.model.probabilities)


def unsquashings(model: Model, x: Tensor) -> Iterator[tuple[Unsquashed, Tensor, Tensor]]:
    """From one pass: each way in which the model may end, the scores it implies, the true ones."""
    with torch.no_grad(), _LastSquash() as watcher:
        scores = model(x.clone())
    if watcher.given is None or watcher.given.numel() not in (len(x), scores.numel()):
        return
    given = watcher.given.reshape(len(x), -1)
    logits = as_scores(given, probabilities=False)
    if logits.shape == scores.shape:
        for logged in (False, True):
            form = Unsquashed(model, watcher.name, given.shape[1], watcher.dtype, logged)
            yield form, form.squashed(logits), scores


class _LastSquash(Interceptor):
    name = ""
    given: Tensor | None = None
    dtype = torch.float32  # of its output

    def call(
        self, name: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        output = function(*args, **kwargs)
        if name in _SQUASHES and args and output is not args[0]:
            self.name, self.given, self.dtype = name, args[0], output.dtype
        return output
