"""Reading a pickle as data: nothing that it names is imported or called.

Each object becomes a `Record` of how it was to be built. A record copies nothing, so the memory
that a file takes grows only with its length.
"""

import pickle
import pickletools
import re
from collections.abc import Callable, Iterable
from typing import IO, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

_LONGEST_NAME = 200
_MOST_ARGUMENTS = 16


class CodeInPickleError(Exception):
    """The pickle asks for a call that its reader refuses. The message is the function's name."""


class Record(dict[Any, Any]):
    """A pickled object, with the items that were put into it."""

    origin: ClassVar[str]  # the dotted name of the class or function that was to make it
    refused: ClassVar[re.Pattern[str]]
    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any, **_: Any) -> Any:
        if cls.refused.fullmatch(cls.origin):
            raise CodeInPickleError(cls.origin)
        if cls.origin == "builtins.getattr":  # how methods and nested classes are pickled
            return _record_type(getattr(arguments[0], "origin", ""), arguments[1], cls.refused)
        record = super().__new__(cls)
        record.arguments, record.state = arguments[:_MOST_ARGUMENTS], None
        return record

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def extend(self, items: Iterable[Any]) -> None:
        self.update(enumerate(items, len(self)))


def read_records(
    stream: IO[bytes], refused: re.Pattern[str], outside: Callable[[Any], object] | None = None
) -> Any:
    """The next pickle in `stream`. `outside` gives the objects that are stored apart from it."""
    start, longest_frame = stream.tell(), 0
    # The unpickler allocates by these numbers, and by lengths, at which this loop fails first.
    for count, (code, value, _) in enumerate(pickletools.genops(stream)):
        if code.name.startswith("EXT") or ("PUT" in code.name and (value or 0) > count + 1):
            raise pickle.UnpicklingError(f"{code.name} {value}")
        if code.name == "FRAME":
            longest_frame = max(longest_frame, value or 0)
    if longest_frame > stream.tell() - start:
        raise pickle.UnpicklingError(f"FRAME {longest_frame}")

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type[Record]:
            return _record_type("builtins" if module == "__builtin__" else module, name, refused)

        def persistent_load(self, key: Any) -> object:
            return outside and outside(key)

    stream.seek(start)
    return Unpickler(stream, encoding="latin1").load()


def as_numpy(record: Record) -> NDArray[Any]:
    """The array or the scalar that NumPy pickled. Any other record raises an error of some kind."""
    shape, order = (), "C"
    if record.origin.endswith(".scalar"):
        dtype, content = record.arguments
    elif record.origin.endswith("._frombuffer"):
        content, dtype, shape, order = record.arguments
    else:
        _, shape, dtype, fortran, content = record.state
        order = "F" if fortran else "C"
    code = as_bytes(dtype.state[1]) + as_bytes(dtype.arguments[0])
    if not re.fullmatch(rb"[<>|=][buif][1248]", code):
        raise ValueError("an array does not hold numbers")
    values: Any = np.frombuffer(as_bytes(content), code.decode())
    return np.asarray(values.reshape(shape, order=order))


def as_bytes(value: Any) -> bytes:
    """Python 2's bytes arrive as text, and so do those that Python 3 wrote for it."""
    value = value.arguments[0] if isinstance(value, Record) else value
    return value.encode("latin1") if isinstance(value, str) else memoryview(value).tobytes()


def _record_type(owner: str, name: str, refused: re.Pattern[str]) -> type[Record]:
    origin = ".".join([owner[:_LONGEST_NAME], name[:_LONGEST_NAME]])
    return type("Record", (Record,), {"origin": origin, "refused": refused})
