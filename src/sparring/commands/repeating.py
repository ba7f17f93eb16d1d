"""A call of a command's function, written out again as the command that repeats it."""

import inspect
import shlex
from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import Any

import sparring
from sparring.commands.values import numbers
from sparring.core.errors import flag_of
from sparring.report.schema import Norm
from sparring.report.text import format_eps

_NOT_REPEATED = ("out", "overwrite", "resume", "device", "distributed", "progress", "log")
# On the command line each is a name, and never a list.
_NAMES = ("model", "data", "test_data", "classes", "clients")


def command_line(kind: str, given: Mapping[str, Any], **stated: object) -> str | None:
    """None if the call had anything that only Python can give. `stated` flags always appear."""
    function = getattr(sparring, kind.replace("-", "_"))
    changed = {
        name: given[name]
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in _NOT_REPEATED and not _is_default(given[name], parameter.default)
    }
    words = ["sparring", *kind.split("-")]
    for name, value in (changed | stated).items():
        if name in _NAMES and not isinstance(value, str | PathLike):
            return None
        plain = value.tolist() if hasattr(value, "tolist") else value
        listed = plain if isinstance(plain, list | tuple) else [plain]
        if not all(each is None or isinstance(each, str | PathLike | Real) for each in listed):
            return None
        if name in ("model", "data"):
            words.append(str(value))
        elif isinstance(plain, bool):
            words.append(flag_of(name if plain else f"no_{name}"))
        elif plain is not None and (text := ",".join(map(str, listed))):
            words += [flag_of(name), text]
    return shlex.join(words)


def exact_eps(sizes: Sequence[float], norm: Norm) -> list[str]:
    """Each as short as reads back to the same number, such as 8/255."""

    def exactly(eps: float) -> str:
        short = format_eps(eps, norm)
        return short if "," not in short and numbers(short, "--eps") == [eps] else repr(eps)

    return list(map(exactly, sizes))


def _is_default(value: object, default: object) -> bool:
    if isinstance(default, bool):
        return bool(value) == default
    return isinstance(value, str | Real | None) and value == default
