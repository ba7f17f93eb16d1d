"""A pickled dict of arrays, read without running any of its code, or any of NumPy's on its word."""

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.errors import InputError, first_line
from sparring.data.arrays.on_disk import damaged_file, reading
from sparring.data.limits import MAX_LOADED_BYTES, check_bytes

_ARRAY_PARTS = re.compile(
    r"numpy\.(ndarray|dtype|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|_codecs\.encode"  # how Python 3 writes bytes for Python 2
)


@dataclass
class _Call:
    """A call that the pickle asks for, which is noted and not made."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state

    __hash__ = object.__hash__


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, path: Path) -> None:
        super().__init__(io.BytesIO(content), encoding="latin1")
        self._path = path

    def find_class(self, module: str, name: str) -> Callable[..., _Call]:
        if not _ARRAY_PARTS.fullmatch(f"{module}.{name}"):
            raise InputError(
                f"{self._path} holds a pickled {f'{module}.{name}'[:80]!r}, which could run code "
                "as it loads. Only arrays, lists, numbers and text are read."
            )
        return lambda *arguments: _Call(name, arguments)


def read_pickled_dict(path: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    """Those of `keys` that it has. A value is an array, or a list of numbers or text."""
    with reading(path):
        check_bytes(path.stat().st_size, MAX_LOADED_BYTES, str(path))
        content = path.read_bytes()
    try:
        # This fails at a length beyond the file's end, which the unpickler would first allocate.
        for count, (code, value, _) in enumerate(pickletools.genops(content)):
            most = count + 1 if "PUT" in code.name else len(content)
            if ("PUT" in code.name or code.name == "FRAME") and (value or 0) > most:
                raise ValueError(f"{code.name} {value}")
        items = _Unpickler(content, path).load().items()
        found = {name: value for key, value in items if (name := _plain(key)) in keys}
        return {
            key: list(map(_plain, value)) if isinstance(value, list) else _array(value)
            for key, value in found.items()
        }
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle raises many kinds
        raise damaged_file(path, f"not a pickled dict of arrays: {first_line(error)}") from error


def _plain(value: Any) -> str | float:
    if isinstance(value, _Call) and value.name == "scalar":
        value = np.frombuffer(_bytes(value.arguments[1]), _dtype(value.arguments[0])).item()
    if isinstance(value, int | float):
        return value
    if len(value.arguments[0] if isinstance(value, _Call) else value) > 500:
        raise ValueError("a name is too long")  # and can be repeated at no cost
    return value if isinstance(value, str) else _bytes(value).decode(errors="replace")


def _bytes(value: Any) -> bytes:
    value = value.arguments[0] if isinstance(value, _Call) else value
    return value.encode("latin1") if isinstance(value, str) else memoryview(value).tobytes()


def _dtype(call: _Call) -> np.dtype[Any]:
    code = _plain(call.state[1]), _plain(call.arguments[0])
    if not re.fullmatch(r"[<>|=][buif][1248]", name := "".join(map(str, code))):
        raise ValueError("an array does not hold numbers")
    return np.dtype(name)


def _array(call: _Call) -> Any:
    if call.name == "_frombuffer":
        content, dtype, shape, order = call.arguments
    else:
        _, shape, dtype, fortran, content = call.state
        order = "F" if fortran else "C"
    dtype = _dtype(dtype)
    return np.frombuffer(_bytes(content), dtype).reshape(shape, order=order)
