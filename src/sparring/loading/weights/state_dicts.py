"""Loading all of a network's weights, or none."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor, nn

from sparring.core.errors import InputError

State = dict[str, Tensor]


def load_weights(module: nn.Module, state: State, source: object) -> None:
    """Copy `state` into `module`, after checking every name and shape. Errors name `source`."""
    own = module.state_dict()
    unexpected = [key for key in state if key not in own]
    misshapen = [
        f"{key} is {tuple(tensor.shape)}, not {tuple(own[key].shape)}"
        for key, tensor in state.items()
        if key in own and not nn.parameter.is_lazy(own[key]) and tensor.shape != own[key].shape
    ]
    missing = missing_from(state, own)
    refuse_misfit(source, missing=missing, unexpected=unexpected, misshapen=misshapen)
    module.load_state_dict({**own, **state})


def missing_from(names: Collection[str], own: Mapping[str, Any]) -> list[str]:
    """safetensors stores tied weights once, and old files do not count BatchNorm's batches."""
    places = {
        key: id(tensor) if nn.parameter.is_lazy(tensor) else tensor.data_ptr()
        for key, tensor in own.items()
        if isinstance(tensor, Tensor) and not key.endswith("num_batches_tracked")
    }
    loaded = {places.get(key) for key in names}
    return [key for key, place in places.items() if place not in loaded]


def refuse_misfit(
    source: object,
    *,
    missing: Collection[str],
    unexpected: Collection[str],
    misshapen: Collection[str],
) -> None:
    kinds = {"missing": missing, "unexpected": unexpected, "of another shape": misshapen}
    faults = [f"{len(keys)} {kind} ({listed(keys, 2)})" for kind, keys in kinds.items() if keys]
    if faults:
        raise InputError(
            f"The weights in '{source}' do not fit the network: {', '.join(faults)}. "
            "Name the architecture that they were saved from."
        )


def listed(names: Collection[str], most: int) -> str:
    return "; ".join(sorted(names)[:most]) + "; ..." * (len(names) > most)
