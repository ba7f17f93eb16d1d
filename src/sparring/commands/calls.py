"""A command's options as a Python call, and as the command line that repeats it."""

import functools
import inspect
import re
import shlex
import textwrap
from collections.abc import Callable
from numbers import Real
from os import PathLike
from typing import Any, TypeVar

from pydantic.fields import FieldInfo

from sparring.core.errors import flag_of
from sparring.options.declaring import PYTHON, Options, help_of, option_in
from sparring.options.search import Norm
from sparring.options.values import numbers
from sparring.report.text import format_eps

Given = TypeVar("Given", bound=Options)
Result = TypeVar("Result")

_NOT_REPEATED = ("out", "overwrite", "resume", "device")
# On the command line each is a name, and never a list.
_NAMES = ("model", "data", "test_data", "val_data", "classes", "clients", "policy")


def with_keywords(
    options: type[Given], *positional: str
) -> Callable[[Callable[[Given], Result]], Callable[..., Result]]:
    """Turn a function of checked options into a public one, with a keyword for each option.

    The arguments come first, and then the options named in `positional`.
    """
    fields = options.offered()
    first = [*(name for name, field in fields.items() if field.is_required()), *positional]

    def parameter(name: str) -> inspect.Parameter:
        field, kinds = fields[name], inspect.Parameter
        kind = kinds.POSITIONAL_OR_KEYWORD if name in first else kinds.KEYWORD_ONLY
        default = None if field.default == [] else field.default
        return kinds(name, kind, default=kinds.empty if field.is_required() else default)

    signature = inspect.Signature(list(map(parameter, dict.fromkeys([*first, *fields]))))

    def decorate(function: Callable[[Given], Result]) -> Callable[..., Result]:
        @functools.wraps(function, ("__module__", "__name__", "__qualname__"))
        def public(*arguments: Any, **keywords: Any) -> Result:
            unknown = {name: keywords.pop(name) for name in keywords.keys() - fields}
            given = signature.bind(*arguments, **keywords).arguments
            return function(options.checked(**given, **unknown))

        meanings = [
            textwrap.fill(f"{name}: {meaning_of(name, field)}", 96, subsequent_indent="    ")
            for name, field in fields.items()
        ]
        public.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *meanings])
        vars(public)["__signature__"] = signature
        return public

    return decorate


def meaning_of(name: str, field: FieldInfo) -> str:
    """An option's help, in the words of Python."""
    if name == "out" and field.default is None:
        return "The run folder. Without it, there is none until `report.save`."
    text = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", help_of(field))
    return f"If False: {text}" if field.default is True else text


def command_line(command: str, options: Options, **stated: object) -> str | None:
    """None if the call had anything that only Python can give. `stated` flags always appear."""
    changed = {
        name: getattr(options, name)
        for name, field in options.offered().items()
        if name not in _NOT_REPEATED
        and option_in(field).section is not PYTHON
        and not _is_default(getattr(options, name), field.default)
    }
    words = ["sparring", *command.split()]
    for name, value in (changed | stated).items():
        if name in _NAMES and not isinstance(value, str | PathLike):
            return None
        plain = value.tolist() if hasattr(value, "tolist") else value
        listed = plain if isinstance(plain, list | tuple) else [plain]
        if not all(isinstance(each, str | PathLike | Real) for each in listed):
            return None
        if name == "eps":
            listed = [_exact(eps, dict(options)["norm"]) for eps in listed]
        if name in ("model", "data"):
            words.append(str(value))
        elif isinstance(plain, bool):
            words.append(flag_of(name if plain else f"no_{name}"))
        else:  # an empty list is not the default here, as in `--augment none`
            words += [flag_of(name), ",".join(map(str, listed)) or "none"]
    return shlex.join(words)


def _exact(eps: Any, norm: Norm) -> str:
    """As short as reads back to the same number, such as 8/255."""
    short = format_eps(eps, norm)
    return short if "," not in short and numbers(short, "--eps") == [eps] else repr(eps)


def _is_default(value: object, default: object) -> bool:
    return isinstance(value, str | Real | list | None) and value == default
