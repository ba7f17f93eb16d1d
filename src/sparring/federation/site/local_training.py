"""A client's part of a round: the common loop, on one resident copy of the model."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.optim import Optimizer

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError, RunError
from sparring.core.model import Model
from sparring.data.training_pool import Pool
from sparring.federation.settings import RoundSettings
from sparring.federation.weights import assign
from sparring.loading import trainable_copy
from sparring.loading.saved.architectures import own_network
from sparring.options.shared import Aim
from sparring.options.training import CUSTOM
from sparring.training.choosing import recipe_for
from sparring.training.feeding import Feed
from sparring.training.loop import Loop
from sparring.training.recipe import freeze, names_matching
from sparring.training.updating import StepOptions, Updater

MODEL = "model."  # starts the names of the classifier's weights, among those of a whole recipe


class LocalTrainer:
    """The server builds one too, for the first weights and for the role of each."""

    def __init__(
        self,
        model: Model,
        functions: Mapping[str, Callable[..., Any]],
        settings: RoundSettings,
        head: str | None,
    ) -> None:
        self.model = trainable_copy(model).replaced(aim=Aim.of(settings.local))
        self.settings = settings
        network, local = own_network(self.model), settings.local
        norms = [name for name, part in network.named_modules() if isinstance(part, _NormBase)]
        freeze({"": self.model.network}, local.freeze)
        if settings.batch_norm == "frozen":
            for name in norms:
                network.get_submodule(name).requires_grad_(False)
        is_custom = local.recipe.endswith(CUSTOM)
        recipe = functions[local.recipe.removesuffix(CUSTOM)] if is_custom else local.recipe
        with kept_random_state(local.seed % 2**32):
            self.recipe = recipe_for(recipe, self.model, local, head)

        own = set(self.model.parameters())
        others = [
            each for each in self.recipe.networks.values() if own.isdisjoint(each.parameters())
        ]
        self._networks = nn.ModuleDict({"model": network, "others": nn.ModuleList(others)})
        live = self._networks.state_dict(keep_vars=True)
        self._frozen = [*map(network.get_submodule, norms * (settings.batch_norm == "frozen"))]
        for pattern in settings.personal:
            if not _matching(live, [pattern]):
                last = [*network.state_dict()][-1].rpartition(".")[0]
                raise InputError(
                    f"No weight matches --personal '{pattern}'. The last layer is '{last}'."
                )
        self.personal = _matching(
            live, settings.personal + norms * (settings.batch_norm == "local")
        )
        still = self.personal | _matching(live, norms * bool(self._frozen))
        shared = {k: v for k, v in live.items() if torch.is_tensor(v) and k not in still}
        self.trained = [name for name, tensor in shared.items() if tensor.requires_grad]
        # A mask or an infinite bound is a constant, and has no mean.
        self.buffers = [
            name
            for name, tensor in shared.items()
            if not isinstance(tensor, nn.Parameter)
            and tensor.dtype != torch.bool
            and tensor.isfinite().all()
        ]
        if settings.secure_aggregation:  # a sum does not show the largest counter
            self.buffers = [name for name in self.buffers if live[name].is_floating_point()]
        if settings.dp_epsilon:  # noise could make a variance negative, so all stay as they are
            if _matching(live, norms).intersection(self.buffers):
                raise InputError(
                    "BatchNorm's statistics describe clients' images, and --dp-epsilon cannot "
                    "cover them. Give --batch-norm frozen, or a model with GroupNorm."
                )
            self.buffers = []
        if not self.trained:
            raise InputError("Every weight is personal or frozen, so nothing is left to federate.")
        self._updater: Updater | None = None
        self._anchors: dict[Tensor, Tensor] = {}
        self._optimisers = list(dict.fromkeys(map(self.recipe.optimiser_of, self.recipe.networks)))
        for optimiser in self._optimisers if settings.prox else ():
            optimiser.register_step_pre_hook(self._pull_back)

    def state(self) -> dict[str, Tensor]:
        """The live tensors."""
        return {k: v for k, v in self._networks.state_dict().items() if torch.is_tensor(v)}

    def train(
        self, weights: Mapping[str, Tensor], pool: Pool, positions: Sequence[int], number: int
    ) -> float:
        """Take round `number`, from 1, starting at these weights. It returns the mean loss."""
        settings, local = self.settings, self.settings.local
        feed = Feed(pool, positions, local.batch_size, local.seed, local.augment)
        feed.first_epoch, feed.renumbered = (number - 1) * settings.local_epochs, True
        loop = Loop(
            recipe=self.recipe,
            feed=feed,
            steps=settings.local_epochs * feed.steps_per_epoch,
            step_options=StepOptions(clip=local.clip, keeps_statistics=bool(self._frozen)),
            span=((number - 1) / settings.rounds, number / settings.rounds),
        )
        assign(self.state(), weights)
        self._updater = self._updater or loop.opened()
        for optimiser in self._optimisers:  # no memory of another client
            optimiser.state.clear()
        if settings.prox:
            live = self._networks.state_dict(keep_vars=True)
            self._anchors = {live[name]: live[name].detach().clone() for name in self.trained}
        tally = loop.run_on(self._updater)
        losses = [
            loss for epoch in tally.losses if (loss := next(iter(epoch.values()))) is not None
        ]
        if tally.skipped == tally.step or not all(map(math.isfinite, losses)):
            raise RunError("Its loss was not finite.")
        return sum(losses) / len(losses)

    def _pull_back(self, optimiser: Optimizer, *_: object) -> None:
        """FedProx (Li et al., arXiv 1812.06127): the gradient of prox / 2 * |w - start|^2."""
        for group in optimiser.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight in self._anchors:
                    drift = weight.detach() - self._anchors[weight]
                    weight.grad.add_(drift, alpha=self.settings.prox)


def _matching(live: Mapping[str, Any], patterns: Sequence[str]) -> set[str]:
    """Every name of each tensor that a pattern names: a layer may have two."""
    named = {id(live[name]) for each in patterns for name in names_matching(live, MODEL + each)}
    return {
        name for name, tensor in live.items() if torch.is_tensor(tensor) and id(tensor) in named
    }
