"""Reading a weights file without running code, and loading all of it or none."""

import argparse
import pickle
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from torch import Tensor, nn

from sparring.core.errors import InputError, first_line
from sparring.loading.files import FileKind, damaged, kind_of

State = dict[str, Tensor]

_NESTED_UNDER = ("state_dict", "model_state_dict", "model", "model_state", "net", "network")
_WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")


def read_weights(path: Path) -> State:
    """The tensors in a safetensors file or a torch checkpoint, under their plain names."""
    if not path.is_file():
        raise InputError(f"There is no weights file '{path}'. Check the path.")
    kind = kind_of(path)
    if kind is FileKind.SAFETENSORS:
        try:
            with safetensors.safe_open(path, "pt") as file:
                # Cloned, as the tensors would follow later changes to the mapped file.
                state = {key: file.get_tensor(key).clone() for key in list(file.keys())}
        except safetensors.SafetensorError as error:
            raise damaged(path, first_line(error, 80)) from error
    elif kind is FileKind.CHECKPOINT:
        state = _state_inside(_unpickled(path), path)
    elif kind is FileKind.PICKLED_MODULE:
        raise InputError(
            f"'{path}' holds a whole pickled model, and opening it could run any code. "
            "Save only its weights: torch.save(model.state_dict(), FILE)."
        )
    elif kind is FileKind.OTHER:
        raise InputError(f"'{path}' is not a weights file. Give safetensors or a torch checkpoint.")
    else:
        raise InputError(f"'{path}' is a whole model. Give it as MODEL, without --weights.")
    return {_WRAPPER_PREFIXES.sub("", key): tensor for key, tensor in state.items()}


def load_weights(module: nn.Module, state: State, source: object) -> None:
    """Copy `state` into `module`, after checking every name and shape. Errors name `source`."""
    own = module.state_dict()
    state = _under_own_names(state, own)
    # safetensors stores tied weights once, and old checkpoints do not count BatchNorm's batches.
    loaded = {own[key].data_ptr() for key in state if key in own}
    missing = [
        key
        for key, tensor in own.items()
        if isinstance(tensor, Tensor)
        and key not in state
        and tensor.data_ptr() not in loaded
        and not key.endswith("num_batches_tracked")
    ]
    unexpected = [key for key in state if key not in own]
    misshapen = [
        f"{key} is {tuple(tensor.shape)}, not {tuple(own[key].shape)}"
        for key, tensor in state.items()
        if key in own and tensor.shape != own[key].shape
    ]
    refuse_misfit(source, missing=missing, unexpected=unexpected, misshapen=misshapen)
    module.load_state_dict({**own, **state})


def refuse_misfit(
    source: object,
    *,
    missing: Collection[str],
    unexpected: Collection[str],
    misshapen: Collection[str],
) -> None:
    kinds = {"missing": missing, "unexpected": unexpected, "of another shape": misshapen}
    faults = [
        f"{len(keys)} {kind} ({'; '.join(sorted(keys)[:2])}{'; ...' * (len(keys) > 2)})"
        for kind, keys in kinds.items()
        if keys
    ]
    if faults:
        raise InputError(
            f"The weights in '{source}' do not fit the network: {', '.join(faults)}. "
            "Name the architecture that they were saved from."
        )


def built_for(
    state: State, source: object, build: Callable[[int], nn.Module], usual_count: int
) -> tuple[nn.Module, int]:
    """A network with `state` loaded, built for as many classes as its head has; and that count."""
    module, count = build(usual_count), usual_count
    own = module.state_dict()
    counts = {
        len(tensor)
        for key, tensor in _under_own_names(state, own).items()
        if key in own
        and tensor.ndim > 0
        and own[key].shape == (usual_count, *tensor.shape[1:])
        and len(tensor) != usual_count
    }
    if len(counts) == 1:
        count = counts.pop()
        module = build(count)
    load_weights(module, state, source)
    return module, count


def _under_own_names(state: State, own: Mapping[str, Any]) -> State:
    """Rename for a module that is wrapped, or a checkpoint that was saved from a wrapper."""
    names = {_WRAPPER_PREFIXES.sub("", key): key for key in own}
    bare = state
    while bare and not any(key in names for key in bare):
        if len({key.partition(".")[0] for key in bare}) > 1 or not all("." in key for key in bare):
            return state
        bare = {key.partition(".")[2]: tensor for key, tensor in bare.items()}  # such as `model.`
    return {names.get(key, key): tensor for key, tensor in bare.items()}


def _unpickled(path: Path) -> object:
    # Training scripts store their arguments and NumPy scores beside the weights. Both are data.
    scalar = np.float64(0).__reduce__()[0]
    plain_data: list[Any] = [argparse.Namespace, scalar, (scalar, "numpy.core.multiarray.scalar")]
    plain_data += [np.dtype, *(type(np.dtype(code)) for code in ("f4", "f8", "i4", "i8"))]
    allowed = torch.serialization.get_safe_globals()  # leaving the context would drop these
    try:
        with torch.serialization.safe_globals([item for item in plain_data if item not in allowed]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        if found is None:
            raise damaged(path, "it is not a checkpoint that torch can read safely") from error
        raise InputError(
            f"'{path}' holds a pickled {found[1]}, and opening that could run any code. "
            "Save only the weights: torch.save(model.state_dict(), FILE)."
        ) from error
    except Exception as error:
        raise damaged(path, first_line(error, 80)) from error


def _state_inside(checkpoint: object, path: Path) -> State:
    if not isinstance(checkpoint, Mapping) or not checkpoint:
        raise InputError(f"'{path}' holds no named weights. Save the model's state_dict().")
    nested = {key: value for key, value in checkpoint.items() if _holds_weights(value)}
    for key in _NESTED_UNDER:
        if key in nested:
            return _state_inside(nested[key], path)
    if len(nested) == 1:
        return _state_inside(next(iter(nested.values())), path)
    state = {str(key): value for key, value in checkpoint.items() if isinstance(value, Tensor)}
    if nested or not state:
        raise InputError(
            f"Cannot tell which entry of '{path}' is the model: {list(nested or checkpoint)[:8]}. "
            "Save the weights alone, or under 'state_dict'."
        )
    return state


def _holds_weights(value: object) -> bool:
    if not isinstance(value, Mapping) or "param_groups" in value:  # an optimiser's state
        return False
    return any(isinstance(item, Tensor) or _holds_weights(item) for item in value.values())
