"""One optimiser step of a recipe."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch._functorch.config
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from sparring.core import randomness
from sparring.core.errors import InputError
from sparring.core.layouts import channels_first, keep_channels_first
from sparring.core.model import device_of
from sparring.core.modes import acts_on_mode, modes_of, set_mode, set_modes
from sparring.parallel.ranks import Ranks
from sparring.training.dropout import KeyedDropout
from sparring.training.recipe import Recipe, Step, checked_losses, frozen_hint
from sparring.training.replicas import Replicas

PRECISIONS = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class StepOptions:
    """How a step is computed, whatever the recipe."""

    accumulate: int = 1  # parts in which a rank takes its share of the batch
    clip: float | None = None  # the longest that each network's gradient may be
    precision: str = "fp32"
    compile: bool = False
    keeps_statistics: bool = False  # BatchNorm uses its running ones, and leaves them as they are


class Part(NamedTuple):
    step: Step
    share: float  # of the whole batch; 0 for a rank that only keeps the others company


class Updater:
    """Holds the recipe's networks in training mode until it is closed."""

    def __init__(self, recipe: Recipe, step_options: StepOptions, ranks: Ranks) -> None:
        self.recipe, self.step_options = recipe, step_options
        self.networks = nn.ModuleList(recipe.networks.values())
        self.device = device_of(self.networks)
        self.optimisers = list(dict.fromkeys(map(recipe.optimiser_of, recipe.networks)))
        self.scaler = torch.GradScaler(self.device.type, enabled=step_options.precision == "fp16")
        self._groups = [group for each in self.optimisers for group in each.param_groups]
        self._peaks = [float(group["lr"]) for group in self._groups]
        self._modes = modes_of(self.networks)
        self._strides = {  # the caller's layout, of the weights that have a choice
            weight: torch.empty_like(weight).stride()
            for weight in self.networks.parameters()
            if weight.ndim == 4
        }
        self._patches = ExitStack()
        self._ranks = ranks
        self._dropout = KeyedDropout(self.networks)
        self._replicas: Replicas

    def open(self, trial: Step) -> None:
        """Try every phase without changing anything, so that a malformed recipe is refused."""
        set_mode(self.networks, True)
        for part in self.networks.modules():  # a frozen BatchNorm keeps its statistics too
            weights = list(part.parameters(recurse=False))
            is_frozen = bool(weights) and not any(weight.requires_grad for weight in weights)
            is_frozen |= self.step_options.keeps_statistics and isinstance(part, _NormBase)
            is_plain = isinstance(part, _NormBase) or not acts_on_mode(part)
            if is_frozen and is_plain and _statistics(part, recurse=False):
                part.training = False  # its children may still learn
        self._dropout.attach()
        exempt = keep_channels_first(self.networks, self._patches)
        try:
            self._lay_out(torch.channels_last, exempt)
            self._rehearse(trial)
        except RuntimeError:  # such as `.view` on a tensor that is no longer contiguous
            self._lay_out(torch.contiguous_format, exempt)
            self._rehearse(trial)
        if self.step_options.compile:
            # A backward pass that reuses its buffers cannot be run again for a second loss.
            self._patches.enter_context(torch._functorch.config.patch(donated_buffer=False))
            for network in self.networks:
                network.compile()
        self._replicas = Replicas(self.recipe, self._ranks)
        self._moving = [part for part in self.networks.modules() if _statistics(part, False)]

    def close(self) -> None:
        self._dropout.detach()
        self.networks.zero_grad()
        self._patches.close()
        for weight, strides in self._strides.items():
            weight.data = _strided(weight.data, strides)
        self._align_optimisers()
        for network in self.networks if self.step_options.compile else ():
            network._compiled_call_impl = None
        set_modes(self._modes)
        self._set_rates(1.0)

    def update(self, parts: Sequence[Part], done: float) -> tuple[dict[str, float], bool]:
        """This rank's part of each network's loss, and whether every update was finite."""
        self._set_rates(self.recipe.schedule(done))
        totals: dict[str, float] = {}
        finite = True
        for phase in range(len(self.recipe.phases)):
            before = [buffer.clone() for buffer in self._buffers()]
            losses = self._gradients(phase, parts)
            if self._step(list(losses)):
                totals |= {name: totals.get(name, 0) + float(loss) for name, loss in losses.items()}
            else:
                finite = False
                _copy(before, self._buffers())
        self._replicas.share(self._buffers())
        return totals, finite

    def autocast(self) -> torch.autocast:
        dtype = PRECISIONS[self.step_options.precision]
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    def state_dict(self) -> dict[str, Any]:
        return {
            "networks": [network.state_dict() for network in self.networks],
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for network, weights in zip(self.networks, state["networks"], strict=True):
            network.load_state_dict(weights)
        for optimiser, memory in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(memory)
        self._align_optimisers()
        self._groups = [group for each in self.optimisers for group in each.param_groups]
        self.scaler.load_state_dict(state["scaler"])

    def _gradients(self, phase: int, parts: Sequence[Part]) -> dict[str, Tensor]:
        """Every gradient of the phase is taken before any network moves."""
        for weights in self._replicas.weights.values():
            for weight in weights:
                weight.grad = None
        totals: dict[str, Tensor] = {}
        for number, (step, share) in enumerate(parts, 1):
            losses = self._losses(phase, step)
            for place, (name, loss) in enumerate(losses.items(), 1):
                part = loss.detach().float() * share
                totals[name] = totals.get(name, 0) + part
                # DDP divides by the ranks. A loss that is not finite must spoil the gradient,
                # which is how the other ranks come to know.
                weighted = loss * (share * self._ranks.size + 0 * part)
                self._replicas.backward(
                    name,
                    self.scaler.scale(weighted),
                    average=number == len(parts),
                    retain_graph=place < len(losses),
                )
        return totals

    def _losses(self, phase: int, step: Step) -> Mapping[str, Tensor]:
        if phase:  # or it would repeat the draws of the first
            step = replace(step, keys=randomness.derive(step.keys, "phase", phase))
        self._dropout.follow(step.keys)
        with self.autocast():
            return checked_losses(self.recipe, self.recipe.phases[phase], step)

    def _step(self, names: Sequence[str]) -> bool:
        """Move these networks, unless a gradient is not finite. All ranks hold the same ones."""
        optimisers = list(dict.fromkeys(map(self.recipe.optimiser_of, names)))
        for optimiser in optimisers:
            self.scaler.unscale_(optimiser)
        finite = True
        for name in names:
            weights = self._replicas.weights[name]
            length = nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None])
            finite &= math.isfinite(length)
            if self.step_options.clip is not None:
                nn.utils.clip_grads_with_norm_(weights, self.step_options.clip, length)
        for optimiser in optimisers if finite else ():
            optimiser.step()
        if optimisers:
            self.scaler.update()
        return finite

    def _rehearse(self, trial: Step) -> None:
        before = [buffer.clone() for buffer in _statistics(self.networks)]
        idle = dict.fromkeys(self.recipe.networks)
        try:
            for phase in range(len(self.recipe.phases)):
                for name, loss in self._losses(phase, trial).items():
                    weights = self.recipe.weights_of(name)
                    found = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
                    if all(gradient is None for gradient in found):
                        raise InputError(
                            f"The loss for '{name}' does not depend on that network's weights. "
                            "Check the names, and any detach() or no_grad()."
                            + frozen_hint(self.recipe.networks[name])
                        )
                    idle.pop(name, None)
        finally:
            _copy(before, _statistics(self.networks))
        if idle:
            raise InputError(
                f"No phase returns a loss for '{next(iter(idle))}'. Add one, or drop the network."
            )

    def _lay_out(self, layout: torch.memory_format, exempt: set[Tensor]) -> None:
        for weight in self._strides:
            data = weight.data
            weight.data = (
                channels_first(data) if weight in exempt else data.to(memory_format=layout)
            )
        self._align_optimisers()

    def _align_optimisers(self) -> None:
        """A fused optimiser pairs a weight's values with its state's by their place in memory."""
        for optimiser in self.optimisers:
            for weight in self._strides:
                state = optimiser.state.get(weight, {})
                for name, value in state.items():
                    if isinstance(value, Tensor) and value.shape == weight.shape:
                        state[name] = _strided(value, weight.stride())

    def _buffers(self) -> list[Tensor]:
        return [buffer for part in self._moving for buffer in _statistics(part, recurse=False)]

    def _set_rates(self, share: float) -> None:
        for group, peak in zip(self._groups, self._peaks, strict=True):
            group["lr"] = peak * share


def _statistics(module: nn.Module, recurse: bool = True) -> list[Tensor]:
    """The buffers that are saved with the weights. The others are constants."""
    return [
        buffer
        for part in (module.modules() if recurse else [module])
        for name, buffer in part.named_buffers(recurse=False)
        if name not in part._non_persistent_buffers_set
    ]


def _copy(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def _strided(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
