"""Weights as tensors within dicts, sequences, named tuples, dataclasses and modules."""

from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import fields, is_dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from sparring.core.errors import InputError
from sparring.core.modes import modes_of, set_modes
from sparring.core.nested import mapped

_LOOSE = (Iterator, ValuesView, np.ndarray)  # they look like weights, and would be passed over


def assign(target: Any, source: Any) -> None:
    """Copy each tensor of `source` into its place in `target`, or else change nothing.

    Dicts match by key, in any order. A module stands for its state dict, buffers included. Shapes
    and types must be equal; devices may differ. The error for a mismatch names its path.
    """
    pairs = list(paired(target, source, "target"))
    written = {_memory(into) for into, _ in pairs}
    with torch.no_grad():
        # As in a swap, where a source would be overwritten before it is read.
        values = [each.clone() if _memory(each) in written else each for _, each in pairs]
        for (into, _), value in zip(pairs, values, strict=True):
            with torch.inference_mode(into.is_inference()), torch.no_grad():
                into.copy_(value)
    # What a module in evaluation mode has cached came from the old weights.
    mapped(lambda module: set_modes(modes_of(module)), target, (nn.Module,))


def snapshot(weights: Any) -> Any:
    """The same structure with a detached copy of each tensor. A module becomes its state dict."""
    return _rebuilt(lambda tensor: tensor.detach().clone(), weights)


def zeros_like(weights: Any) -> Any:
    """As `snapshot`, with zeros of each tensor's shape, type and device."""
    return _rebuilt(torch.zeros_like, weights)


def paired(target: Any, source: Any, path: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Each tensor of `target` with its counterpart, checked."""
    if isinstance(target, Tensor) and isinstance(source, Tensor):
        if any(getattr(target, k) != getattr(source, k) for k in ("shape", "dtype", "layout")):
            raise _mismatch(path, target, source)
        spread = zip(target.shape, target.stride(), strict=True) if not target.is_sparse else ()
        if source.is_meta or any(length > 1 and not step for length, step in spread):
            raise InputError(
                f"{path} is expanded, or its source has no values. Give plain tensors."
            )
        yield target, source
        return
    _refuse_loose(target, f"{path} is")
    own, given = _children(target), _children(source)
    if own is None and given is None and not any(map(torch.is_tensor, (target, source))):
        if not (target is source or _equal(target, source)):
            raise InputError(f"{path} is no tensor and differs from its source. Make it a tensor.")
        return
    if own is None or given is None or _kind(target) != _kind(source):
        raise _mismatch(path, target, source)
    if odd := [step for step in (*own, *given) if step not in own or step not in given]:
        where = "the source lacks" if odd[0] in own else "only the source has"
        raise InputError(f"The weights do not match: {where} {path}{odd[0]}.")
    if isinstance(target, tuple) and isinstance(source, tuple) and list(own) != list(given):
        raise InputError(f"The weights do not match: the fields of {path} are in another order.")
    for step, child in own.items():
        yield from paired(child, given[step], path + step)


def _children(tree: Any) -> dict[str, Any] | None:
    """By the step that leads to each, as it is written in a path. None for a leaf."""
    if isinstance(tree, nn.Module):
        tree = tree.state_dict()
    if isinstance(tree, Mapping):
        return {f"[{key!r}]": value for key, value in tree.items()}
    if _kind(tree) == "fields":
        names = tree._fields if isinstance(tree, tuple) else [each.name for each in fields(tree)]  # type: ignore[attr-defined]
        return {f".{name}": getattr(tree, name) for name in names}
    if isinstance(tree, Sequence) and not isinstance(tree, str | bytes):
        return {f"[{place}]": value for place, value in enumerate(tree)}
    return None


def _kind(tree: Any) -> str:
    if isinstance(tree, Mapping | nn.Module):
        return "keys"
    has_fields = hasattr(tree, "_fields") or (is_dataclass(tree) and not isinstance(tree, type))
    return "fields" if has_fields else "places"


def _rebuilt(function: Callable[[Tensor], Tensor], weights: Any) -> Any:
    def leaf(each: object) -> Any:
        if isinstance(each, nn.Module):
            return mapped(function, each.state_dict())
        _refuse_loose(each, "The weights hold")
        return function(cast(Tensor, each))

    return mapped(leaf, weights, (Tensor, nn.Module, *_LOOSE))


def _refuse_loose(leaf: object, start: str) -> None:
    if isinstance(leaf, _LOOSE):
        raise InputError(
            f"{start} a {type(leaf).__name__}. Give tensors, lists of them, or a module."
        )


def _equal(one: object, other: object) -> bool:
    return isinstance(one, str | bytes | int | float) and one == other


def _memory(tensor: Tensor) -> int:
    return id(tensor) if tensor.is_sparse else tensor.untyped_storage().data_ptr()


def _mismatch(path: str, target: object, source: object) -> InputError:
    own, given = (
        f"{each.dtype} of shape {tuple(each.shape)}"
        if isinstance(each, Tensor)
        else f"a {type(each).__name__}"
        for each in (target, source)
    )
    return InputError(f"The weights do not match: {path} is {own}, and its source is {given}.")
