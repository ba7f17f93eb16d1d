"""The tensors in a torch checkpoint, whatever else it holds, without running its code.

torch finds the pickle and reads the storages. The pickle is read as inert records, and only then
are tensors built from them, within an allowance of memory that follows from the file's size.
"""

import os
import re
import tarfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from sparring.core.errors import InputError, damaged_file, first_line
from sparring.core.pickles import CodeInPickleError, Record, as_numpy, read_records

# These would do no harm here, but no honest checkpoint calls them, and its owner should know.
_COMMANDS = re.compile(
    r"(os|posix|nt|sys|subprocess|commands|shutil|socket|runpy|importlib)\..*"
    r"|(builtins|_?io)\.(eval|exec|open|print|__import__)|pathlib\..*Path\.\w+"
)
_REBUILD = re.compile(r"torch\._(utils|tensor)\._rebuild_(?P<kind>\w+)")
_VIEWS = ("tensor", "tensor_v2", "tensor_v3", "qtensor")  # of a storage
_WRAPPERS = ("parameter", "parameter_with_state", "device_tensor_from_cpu_tensor")
# Bytes that a file may unfold to: some for any file, and more for each byte of its own.
_ALLOWANCE, _PER_BYTE = 2**27, 64
_ENTRY_BYTES = 100
_YES = ("1", "y", "yes", "true")

Leaf = Tensor | np.ndarray


def unpickle(path: Path) -> tuple[dict[str, Leaf], Mapping[Any, Any]]:
    """The tensors, and the numbers as arrays, by dotted name; and the file's top-level entries."""
    try:
        walk = _Walk(_ALLOWANCE + _PER_BYTE * path.stat().st_size)
        _check_container(path, walk)
        with path.open("rb") as file:
            # torch's own reader makes calls such as `bytearray(n)`. It serves only where it must.
            forced = os.getenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "").lower() in _YES
            reader = None if forced else _INERT_PICKLE
            content = torch.load(file, "cpu", reader, weights_only=forced, mmap=False)
        leaves = walk.leaves(content)
        # Views that repeat their values take memory only when they are copied or compared.
        walk.spend(4 * sum(leaf.numel() for leaf in leaves.values() if isinstance(leaf, Tensor)))
        return leaves, _attributes(content) | walk.entries(content)
    except CodeInPickleError as error:
        raise InputError(
            f"'{path}' is a pickle that would run code when opened: it calls {error}. Nothing was "
            "run. Do not trust this file."
        ) from error
    except Exception as error:
        raise damaged_file(path, first_line(error, 80)) from error


def _check_container(path: Path, walk: "_Walk") -> None:
    """`torch.load` would unpack a tar file onto the disk, and run a TorchScript archive."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            walk.spend(sum(member.file_size for member in archive.infolist()))
        if "constants.pkl" in torch._C.PyTorchFileReader(str(path)).get_all_records():
            raise ValueError("it is TorchScript")
    elif tarfile.is_tarfile(path):
        raise ValueError("it is a tar file")


class _Unpickler:
    """As torch uses one: it sets `persistent_load`, which reads a storage, and calls `load`."""

    persistent_load: Any = None

    def __init__(self, file: IO[bytes], **_: object) -> None:
        self._file = file

    def load(self) -> Any:
        return read_records(self._file, _COMMANDS, self._stored)

    def _stored(self, key: Any) -> object:
        if key[0] != "storage":  # the old format's class of a module, with source for a patch file
            return key[1]
        name, kind = key[1].origin.rpartition(".")[2], SimpleNamespace(dtype=torch.uint8)
        kind = kind if name == "UntypedStorage" else torch.serialization.StorageType(name)  # type: ignore[assignment]
        return _Storage(self.persistent_load(("storage", kind, *key[2:6])))


class _Storage:
    """Keeps a storage out of the pickle's reach, which could fill it or set its attributes."""

    __slots__ = ("content",)

    def __init__(self, content: object) -> None:
        self.content = content

    def __setstate__(self, state: object) -> None:
        raise ValueError("a storage has no state")


_INERT_PICKLE = SimpleNamespace(
    __name__=__name__, Unpickler=_Unpickler, load=lambda file, **_: read_records(file, _COMMANDS)
)


class _Walk:
    """A pickle can refer to one object many times at no cost, so all that is made is counted."""

    def __init__(self, allowance: int) -> None:
        self._left = allowance
        self._known: dict[int, dict[str, Leaf]] = {}  # the pickle keeps each object alive

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ValueError("it unfolds to far more than its own size")

    def leaves(self, value: object) -> dict[str, Leaf]:
        """An optimiser's are left out."""
        if id(value) in self._known:
            return self._known[id(value)]
        self._known[id(value)] = {}  # at once, as objects may point back to their owners
        found = {}
        if (leaf := self._tensor(value)) is not None or (leaf := self._numbers(value)) is not None:
            found[""] = leaf
        elif "param_groups" not in (entries := self.entries(value)):
            for place, (key, item) in enumerate(entries.items()):
                prefix = key if isinstance(key, str | int | float) else place
                for name, leaf in self.leaves(item).items():
                    found[whole := f"{prefix}.{name}".removesuffix(".")] = leaf
                    self.spend(_ENTRY_BYTES + len(whole))
        self._known[id(value)] = found
        return found

    def entries(self, value: object) -> dict[Any, Any]:
        """A container's items, an object's attributes, or a module's state."""
        entries = dict(enumerate(value)) if isinstance(value, list | tuple) else _items(value)
        state = _attributes(value)
        if "_modules" in state:
            entries |= _items(state["_parameters"]) | _items(state["_buffers"])
            entries |= _items(state["_modules"])
            unsaved = state.get("_non_persistent_buffers_set", ())
            for name in unsaved.arguments[0] if isinstance(unsaved, Record) else unsaved:
                entries.pop(name, None)
        else:
            entries |= state
        self.spend(32 * len(entries))
        return entries

    def _tensor(self, value: Any) -> Any:
        if isinstance(value, Record):
            return self._rebuilt(value.origin, value.arguments)
        return value if isinstance(value, Tensor) else None

    def _rebuilt(self, origin: str, arguments: Any) -> Any:
        kind = match["kind"] if (match := _REBUILD.fullmatch(origin)) else ""
        if kind == "from_type_v2":  # a subclass, or a tensor with attributes
            return self._rebuilt(arguments[0].origin, arguments[2])
        if kind in _WRAPPERS:
            return self._tensor(arguments[0])
        if kind == "sparse_tensor":
            layout, parts = arguments[0].arguments[0], self._argument(arguments[1])
            if layout == "torch.sparse_coo":
                return torch.sparse_coo_tensor(*parts[:3], check_invariants=True)
            layout = vars(torch)[layout.removeprefix("torch.")]
            return torch.sparse_compressed_tensor(*parts, layout=layout, check_invariants=True)
        if kind in _VIEWS:
            return vars(torch._utils)[f"_rebuild_{kind}"](*self._argument(arguments))
        return None

    def _argument(self, value: Any) -> Any:
        """For one of torch's functions that build a tensor. Hooks become None."""
        self.spend(_ENTRY_BYTES)
        if isinstance(value, tuple | list):
            return tuple(map(self._argument, value))
        if isinstance(value, _Storage):
            return value.content
        if isinstance(value, type) and issubclass(value, Record):
            constant = vars(torch).get(value.origin.removeprefix("torch."))
            return constant if isinstance(constant, torch.dtype | torch.qscheme) else None
        if not isinstance(value, Record):
            return value
        if value.origin == "torch.Size":
            return self._argument(value.arguments[0])
        if (tensor := self._tensor(value)) is not None:
            self.spend(8 * tensor.numel())
        return tensor

    def _numbers(self, value: Any) -> np.ndarray | None:
        numbers = None
        if type(value) is float or (type(value) is int and abs(value) < 2**63):
            numbers = np.array([value], float)
        elif isinstance(value, list | tuple):
            items = [None if isinstance(it, list | tuple) else self._numbers(it) for it in value]
            arrays = [item for item in items if item is not None]
            numbers = np.concatenate(arrays) if 0 < len(arrays) == len(items) else None
        elif isinstance(value, Record) and value.origin.startswith("numpy."):
            with suppress(Exception):  # arrays of text or objects
                numbers = as_numpy(value).astype(float).ravel()
        self.spend(0 if numbers is None else numbers.nbytes)
        return numbers


def _items(value: Any) -> dict[Any, Any]:
    if isinstance(value, Record) and value.origin == "collections.OrderedDict" and value.arguments:
        return dict(value.arguments[0])  # as Python 2 pickled one
    return dict(value) if isinstance(value, dict) else {}


def _attributes(value: object) -> dict[Any, Any]:
    """A state dict's own attributes hold only the versions of its layers."""
    if isinstance(value, Record) and value.origin != "collections.OrderedDict":
        return _items(value.state)
    return {}
