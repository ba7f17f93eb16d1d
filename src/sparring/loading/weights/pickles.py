"""Reading the tensors in a torch checkpoint, whatever else it holds, without running its code.

torch's own safe reader stops at the first class that it does not know. The reader here imports
nothing that a file names: it rebuilds tensors, and puts an inert record in place of all else.
"""

import pickle
import re
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from sparring.core.errors import InputError, first_line
from sparring.loading.file_kinds import damaged

_REBUILDERS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_tensor_v3": torch._utils._rebuild_tensor_v3,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, arguments, __: rebuild(*arguments),
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # how bytes are pickled
    "builtins.getattr": lambda of, name: _record_type(f"{getattr(of, 'origin', '')}.{name}"),
}
# These would do no harm here, but no honest checkpoint calls them, and its owner should know.
_COMMANDS = re.compile(
    r"(os|posix|nt|sys|subprocess|commands|shutil|socket|runpy|importlib)\..*"
    r"|(builtins|_?io)\.(eval|exec|open|print|__import__)|pathlib\..*Path\.\w+"
)


class Record(dict[Any, Any]):
    """Stands for a pickled object: its items and attributes, and what it was made from."""

    origin = ""
    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any, **_: Any) -> "Record":
        if _COMMANDS.fullmatch(cls.origin):
            raise InputError(f"it calls {cls.origin}")
        record = super().__new__(cls)
        record.arguments, record.state = arguments, None
        return record

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        self.state = state
        if isinstance(state, dict) and "_modules" in state:  # a module, as its state_dict() has it
            for part in ("_parameters", "_buffers", "_modules"):
                self.update(state[part])
            unsaved = state.get("_non_persistent_buffers_set", ())
            for name in unsaved.arguments[0] if isinstance(unsaved, Record) else unsaved:
                self.pop(name, None)
        elif isinstance(state, dict):
            self.update(state)

    def extend(self, items: Iterable[Any]) -> None:
        self.update(enumerate(items, len(self)))


def _record_type(origin: str) -> type[Record]:
    return type("Record", (Record,), {"origin": origin})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module.replace('__builtin__', 'builtins')}.{name}"
        if origin in _REBUILDERS:
            # Wrapped, as a pickle can set attributes on whatever it is handed.
            return lambda *arguments: _REBUILDERS[origin](*arguments)
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if origin == "torch.storage.UntypedStorage":
            return SimpleNamespace(dtype=torch.uint8)
        return _record_type(origin)

    def load(self) -> Any:
        # The old format stores a module's source too, and torch may write a patch file for it.
        if (storage := getattr(self, "persistent_load", None)) is not None:
            self.persistent_load = lambda key: storage(key) if key[0] == "storage" else key[1]  # type: ignore[method-assign]
        return super().load()


_INERT_PICKLE = SimpleNamespace(
    __name__=__name__,
    Unpickler=_Unpickler,
    load=lambda file, **settings: _Unpickler(file, **settings).load(),
)


def unpickle(path: Path) -> object:
    try:
        with suppress(pickle.UnpicklingError):
            return torch.load(path, "cpu", weights_only=True)
        # `weights_only` would put torch's reader in place of the inert one.
        return torch.load(path, "cpu", _INERT_PICKLE, weights_only=False, encoding="latin1")
    except InputError as error:
        raise InputError(
            f"'{path}' is a pickle that would run code when opened: {error}. Nothing was run. "
            "Do not trust this file."
        ) from error
    except Exception as error:
        raise damaged(path, first_line(error, 80)) from error


def leaves(value: object, known: dict[int, dict[str, Any]] | None = None) -> dict[str, Any]:
    """The tensors, and the numbers as arrays, by dotted name. An optimiser's are left out."""
    if isinstance(value, torch.Tensor):
        return {"": value}
    if (numbers := _numbers(value)) is not None:
        return {"": numbers}
    if not isinstance(value, Mapping | list | tuple):
        return {}
    items = value if isinstance(value, Mapping) else dict(enumerate(value))
    known = {} if known is None else known
    if id(value) not in known:
        known[id(value)] = {}  # objects may point back to their owners
        if "param_groups" not in items:
            known[id(value)] = {
                f"{key}.{name}".removesuffix("."): leaf
                for key, item in items.items()
                for name, leaf in leaves(item, known).items()
            }
    return known[id(value)]


def _numbers(value: Any) -> np.ndarray | None:
    if type(value) is float or (type(value) is int and abs(value) < 2**63):
        return np.array([value], float)
    if isinstance(value, list | tuple):
        items = [None if isinstance(item, list | tuple) else _numbers(item) for item in value]
        arrays = [item for item in items if item is not None]
        return np.concatenate(arrays) if 0 < len(arrays) == len(items) else None
    if isinstance(value, Record) and value.origin.startswith("numpy."):
        with suppress(Exception):  # arrays of text or objects
            dtype, *_, content = value.state[2:] if value.state else value.arguments
            return np.frombuffer(content, dtype.state[1] + dtype.arguments[0]).astype(float)
    return None
