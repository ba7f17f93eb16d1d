"""Tensors within dicts, sequences, named tuples and dataclasses."""

import copy
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor


def mapped(function: Callable[[Any], Any], tree: Any, leaves: tuple[type, ...] = (Tensor,)) -> Any:
    """The same structure, with `function` of each of the `leaves`. Anything else is shared."""
    if isinstance(tree, leaves):
        return function(tree)
    if isinstance(tree, Mapping):
        values = {key: mapped(function, value, leaves) for key, value in tree.items()}
        if not isinstance(tree, dict):
            return values
        alike = copy.copy(tree)  # keeps a subclass, and a state dict's versions
        alike.update(values)
        return alike
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(mapped(function, each, leaves) for each in tree)
    if type(tree) in (list, tuple, deque):
        return type(tree)(mapped(function, each, leaves) for each in tree)
    if is_dataclass(tree) and not isinstance(tree, type):
        twin = copy.copy(tree)  # not `replace`, which runs its checks again
        for field in fields(tree):
            object.__setattr__(
                twin, field.name, mapped(function, getattr(tree, field.name), leaves)
            )
        return twin
    return tree
