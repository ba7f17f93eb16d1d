"""From clients' weights to the server's next: a mean or a robust one, then an optimiser."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sparring.core.errors import RunError
from sparring.federation.settings import RoundSettings
from sparring.federation.weights import paired

SERVER_RATES = {"average": 1.0, "momentum": 0.3, "adam": 0.003}
_TRIMMED = 0.2  # of the clients, at each end


def flat(weights: Mapping[str, Tensor], names: Sequence[str]) -> Tensor:
    return torch.cat([weights[name].flatten() for name in names])


class Aggregator:
    """FedAvg (McMahan et al., arXiv 1602.05629), with the server optimisers of Reddi et al.

    The clients' mean change is the negative gradient of the `trained` weights. The `buffers` take
    the mean itself, or the largest where they count.
    """

    def __init__(
        self,
        weights: dict[str, Tensor],
        trained: Sequence[str],
        buffers: Sequence[str],
        settings: RoundSettings,
    ) -> None:
        self.weights, self._rule = weights, settings.aggregate
        self._floats = [*trained, *(name for name in buffers if weights[name].is_floating_point())]
        self._counters = [name for name in buffers if not weights[name].is_floating_point()]
        self._trained = flat(weights, trained).double().requires_grad_()
        rate, momentum = settings.server_learning_rate, 0.9 * (settings.server == "momentum")
        self._optimiser: torch.optim.Optimizer = (
            torch.optim.Adam([self._trained], rate, (0.9, 0.99), eps=1e-3)
            if settings.server == "adam"
            else torch.optim.SGD([self._trained], rate, momentum)
        )
        self.clear()

    def clear(self) -> None:
        self._rows: list[Tensor] = []  # all of them, for a robust rule; else their running sum
        self._total, self._counts = 0, dict[str, Tensor]()

    @property
    def shared(self) -> dict[str, Tensor]:
        """The weights that a reply holds."""
        return {name: self.weights[name] for name in self._floats + self._counters}

    def checked(self, reply: Mapping[str, Tensor]) -> Tensor:
        """Its floats, in a row. One that will not do raises `ValueError`."""
        list(paired(self.shared, reply, "weights"))
        if not (row := flat(reply, self._floats)).isfinite().all():
            raise ValueError("Its weights are not finite.")
        return row

    def add(self, reply: Mapping[str, Tensor], samples: int) -> None:
        row = self.checked(reply)
        if self._rule != "mean":
            self._rows.append(row)
        elif self._rows:
            self._rows[0].add_(row, alpha=samples)
        else:
            self._rows.append(row.double() * samples)
        self._total += samples
        for name in self._counters:
            self._counts[name] = reply[name].maximum(self._counts.get(name, self.weights[name]))

    def apply(self) -> None:
        """The replies that were added."""
        self._step_to(self._combined())

    def move(self, change: Tensor) -> None:
        """By a mean change that was found elsewhere."""
        self._step_to(flat(self.weights, self._floats) + change)

    def _step_to(self, mean: Tensor) -> None:
        size = len(self._trained)
        with torch.no_grad():
            self._trained.copy_(flat(self.weights, self._floats)[:size])
            self._trained.grad = self._trained - mean[:size]
            self._optimiser.step()
            mean[:size] = self._trained
        parts = mean.split([self.weights[name].numel() for name in self._floats])
        new = {
            name: part.view(self.weights[name].shape).to(self.weights[name].dtype)
            for name, part in zip(self._floats, parts, strict=True)
        }
        if not all(each.isfinite().all() for each in new.values()):
            raise RunError("The clients' weights add up to more than can be held.")
        self.weights = self.weights | new | self._counts
        self.clear()

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "optimiser": self._optimiser.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.weights = dict(state["weights"])
        self._optimiser.load_state_dict(state["optimiser"])

    def _combined(self) -> Tensor:
        if self._rule == "mean":
            return self._rows[0] / self._total
        # By coordinate, and unweighted: a client could claim any size (Yin et al., 1803.01498).
        count = len(self._rows)
        trimmed = int(_TRIMMED * count + 0.5) * (count > 2)
        cut = (count - 1) // 2 if self._rule == "median" else trimmed
        blocks = zip(*(row.split(2**16) for row in self._rows), strict=True)
        middles = (torch.stack(block).sort(0).values[cut : count - cut] for block in blocks)
        return torch.cat([middle.double().mean(0) for middle in middles])
