"""A network made only of torch's and torchvision's own parts, as JSON and back.

A torchvision detector is put together by its user, so no name describes it. Reading one back
calls no constructor, and makes nothing but those libraries' layers and plain values.
"""

import importlib
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

_PACKAGES = ("torch.nn.modules.", "torchvision.models.", "torchvision.ops.")
_HELPERS = (
    *("BoxCoder", "BoxLinearCoder", "Matcher", "SSDMatcher"),
    *("BalancedPositiveNegativeSampler", "LevelMapper"),
)
_OF_EVERY_MODULE = vars(nn.Module())


def described(value: Any) -> Any:
    """Raises `TypeError` for anything else. Weights are left out, but for their shapes."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        parts = [described(each) for each in value]
        return parts if isinstance(value, list) else {"tuple": parts}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": [[key, described(each)] for key, each in value.items()]}
    if isinstance(value, Tensor):  # such as anchors
        return {"tensor": value.tolist()}
    if value is _box_iou():  # the one function among their attributes
        return {"function": "box_iou"}
    kind = _known(type(value).__module__, type(value).__name__)
    own = {key: described(each) for key, each in vars(value).items() if key not in _OF_EVERY_MODULE}
    if isinstance(value, nn.Module):
        held = {**value._parameters, **value._buffers}
        own |= {name: None for name, each in held.items() if each is None}
        own["_modules"] = described(value._modules)
        own["_weights"] = {
            name: [list(each.shape), each.is_floating_point(), name in value._parameters]
            for name, each in held.items()
            if each is not None
        }
    return {"class": f"{kind.__module__}.{kind.__name__}", **own}


def rebuilt(description: Any) -> Any:
    """With weights that are yet to be loaded."""
    match description:
        case list():
            return [rebuilt(each) for each in description]
        case {"class": str(path), **own}:
            kind = _known(*path.rsplit(".", 1))
            made: Any = object.__new__(kind)
            if isinstance(made, nn.Module):
                nn.Module.__init__(made)
                weights: Any = own.pop("_weights")
                for name, (shape, is_float, is_trained) in weights.items():
                    empty = torch.empty(shape, dtype=torch.float32 if is_float else torch.int64)
                    setattr(made, name, nn.Parameter(empty) if is_trained else nn.Buffer(empty))
            vars(made).update({key: rebuilt(each) for key, each in own.items()})
            return made
        case {"function": "box_iou"}:
            return _box_iou()
        case {"tuple": parts}:
            return tuple(rebuilt(parts))
        case {"dict": pairs}:
            return OrderedDict(rebuilt(pairs))
        case {"tensor": values}:
            return torch.tensor(values)
    return description


def _box_iou() -> object:
    return importlib.import_module("torchvision.ops").box_iou


def _known(module: str, name: str) -> type:
    if module.startswith(_PACKAGES):
        kind = getattr(importlib.import_module(module), name, None)
        is_own = isinstance(kind, type) and kind.__module__ == module
        if isinstance(kind, type) and is_own and (issubclass(kind, nn.Module) or name in _HELPERS):
            return kind
    raise TypeError(f"{module}.{name} is no layer of torch or torchvision")
