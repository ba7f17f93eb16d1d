"""What a recipe is, and what makes one malformed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from sparring.core import randomness
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of

_RISE = 0.15  # the share of the run over which the learning rate rises


@dataclass(frozen=True, kw_only=True)
class Step:
    """What a phase is given: this rank's part of one batch.

    `x` is N x C x H x W in [0, 1], and `y` is all -1 where the data has no labels. `keys` are N
    seeds that follow the image, whatever its batch or rank. `done` is the share of the run behind.
    """

    x: Tensor
    y: Tensor
    keys: Tensor  # new in each phase
    done: float
    # For a warm start: the direction of each image's last perturbation, which the attack replaces.
    perturbation: Tensor | None = None

    def noise(self, *shape: int, purpose: str = "") -> Tensor:
        """N x `shape` normal draws. The same `purpose` gives the same draws within a phase."""
        return randomness.normal(randomness.derive(self.keys, "noise", purpose), shape)


# For each network that the phase trains, its loss as a mean over the rows.
Phase = Callable[[Step], Mapping[str, Tensor]]


def rise_and_fall(done: float) -> float:
    return min(done / _RISE, (1 - done) / (1 - _RISE))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Named networks, and the phases that every step goes through in order.

    A phase that returns several losses updates those networks together, from one forward pass.
    A loss reaches only the network that it is named after. `optimisers` has one for each network,
    or is one for all. `freeze` has patterns such as `"critic.0.*"`, over `NETWORK.parameter`.
    `schedule` maps the share of the run that is done to the share of each learning rate.
    """

    networks: Mapping[str, nn.Module]
    optimisers: Mapping[str, Optimizer] | Optimizer
    phases: Sequence[Phase]
    freeze: Sequence[str] = ()
    schedule: Callable[[float], float] = rise_and_fall

    def __post_init__(self) -> None:
        named = isinstance(self.networks, Mapping) and all(
            isinstance(name, str) and isinstance(network, nn.Module)
            for name, network in self.networks.items()
        )
        if not (named and self.networks):
            raise InputError("A recipe's `networks` must map one or more names to modules.")
        if not (
            isinstance(self.phases, Sequence) and self.phases and all(map(callable, self.phases))
        ):
            raise InputError("A recipe's `phases` must be a list of one or more functions.")
        if not isinstance(self.optimisers, Optimizer):
            if not isinstance(self.optimisers, Mapping):
                raise InputError("`optimisers` must be one optimiser, or map names to optimisers.")
            if odd := set(self.optimisers) ^ set(self.networks):
                raise InputError(
                    f"'{min(odd)}' is in only one of the recipe's `networks` and `optimisers`. "
                    "Give each network an optimiser; one that is not trained needs no entry."
                )
        freeze(self.networks, self.freeze)
        self._check_weights()

    def optimiser_of(self, name: str) -> Optimizer:
        return self.optimisers if isinstance(self.optimisers, Optimizer) else self.optimisers[name]

    def weights_of(self, name: str) -> list[nn.Parameter]:
        return [weight for weight in self.networks[name].parameters() if weight.requires_grad]

    def _check_weights(self) -> None:
        owners: dict[Tensor, str] = {}
        for name in self.networks:
            optimiser, weights = self.optimiser_of(name), self.weights_of(name)
            if not isinstance(optimiser, Optimizer):
                raise InputError(f"The optimiser of '{name}' is no torch.optim.Optimizer.")
            if not weights:
                raise InputError(f"'{name}' has no weights left to train. Freeze fewer.")
            held = {weight for group in optimiser.param_groups for weight in group["params"]}
            if not held.issuperset(weights):
                raise InputError(
                    f"The optimiser of '{name}' does not hold all of its weights. Build it from "
                    "that network's parameters(), or freeze the rest."
                )
            for weight in weights:
                if (owner := owners.setdefault(weight, name)) != name:
                    raise InputError(
                        f"'{owner}' and '{name}' share weights, so a loss would reach both. "
                        "Name the shared part as a network of its own."
                    )
        for name in self.networks:
            groups = self.optimiser_of(name).param_groups
            if any(w.requires_grad and w not in owners for g in groups for w in g["params"]):
                raise InputError(
                    f"The optimiser of '{name}' holds a weight that is in none of the recipe's "
                    "`networks`, so it would never be trained. Put it in one, or leave it out."
                )
        if len({device_of(network) for network in self.networks.values()}) > 1:
            raise InputError("The recipe's networks are on different devices. Move them to one.")


def outline(recipe: Recipe) -> dict[str, Any]:
    """What must stay the same for a run to resume, as far as it can be seen. Code cannot."""
    weights = _named_weights(recipe.networks)
    optimisers = dict.fromkeys(map(recipe.optimiser_of, recipe.networks))
    return {
        "networks": [(name, list(weight.size())) for name, weight in weights.items()],
        "frozen weights": [name for name, weight in weights.items() if not weight.requires_grad],
        "optimisers": [type(each).__name__ for each in optimisers],
        "learning rates": [float(g["lr"]) for each in optimisers for g in each.param_groups],
    }


def _named_weights(networks: Mapping[str, nn.Module]) -> dict[str, nn.Parameter]:
    """By the names that the user knows, which do not mention the Model around a network."""
    return {
        f"{name}.{path}".removeprefix("."): weight
        for name, each in networks.items()
        for path, weight in (each.network if isinstance(each, Model) else each).named_parameters()
    }


def names_matching(names: Iterable[str], pattern: str) -> list[str]:
    return [n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]


def freeze(networks: Mapping[str, nn.Module], patterns: Sequence[str]) -> None:
    """Stop training each weight that a pattern names, or whose module it names."""
    weights = _named_weights(networks)
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (named := names_matching(weights, pattern)):
            raise InputError(
                f"No weight matches '{pattern}', so it would freeze nothing. "
                f"Their names run from '{next(iter(weights), '')}' to '{[*weights, ''][-2]}'."
            )
        for name in named:
            weights[name].requires_grad_(False)


def checked_losses(recipe: Recipe, phase: Phase, step: Step) -> Mapping[str, Tensor]:
    losses = phase(step)
    title = f"The phase '{getattr(phase, '__name__', phase)}'"
    if not isinstance(losses, Mapping):
        raise InputError(f"{title} returns a {type(losses).__name__}. Return {{name: loss}}.")
    for name, loss in losses.items():
        if name not in recipe.networks:
            known = ", ".join(recipe.networks)
            raise InputError(f"{title} returns a loss for {name!r}. The networks are {known}.")
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise InputError(
                f"{title} must give '{name}' one number with a gradient: the mean over the rows."
                + frozen_hint(recipe.networks[name])
            )
    return losses


def frozen_hint(network: nn.Module) -> str:
    """For a loss that reaches no weight."""
    if all(weight.requires_grad for weight in network.parameters()):
        return ""
    return " If every weight that the loss depends on is frozen, freeze fewer."
