"""The user's own functions, which requests know by name."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from sparring.core.errors import InputError, SiteError, require
from sparring.core.factories import find_function, is_factory


class Functions(dict[str, Callable[..., Any]]):
    def __missing__(self, name: str) -> NoReturn:
        raise SiteError(f"It has no function '{name}'. Name its file as `code` in --node-config.")

    def add(self, given: object, flag: str, takes: Sequence[str], name: str | None = None) -> str:
        """A function, or FILE.py:function. It returns its name."""
        require(not isinstance(given, str) or is_factory(given), flag, given, "FILE.py:function")
        function = find_function(given) if isinstance(given, str) else given
        try:
            if not callable(function):
                raise TypeError
            inspect.signature(function).bind(*takes)
        except TypeError:
            raise InputError(
                f"{flag} has {name or given!r}, which is no function of ({', '.join(takes)})."
            ) from None
        except ValueError:  # it has no signature to check
            assert callable(function)
        if isinstance(given, str):
            name = name or given.rpartition(":")[2]
        name = name or str(getattr(function, "__name__", type(function).__name__))
        if self.setdefault(name, function) is not function:
            raise InputError(f"Two of the functions are named '{name}'. Name each differently.")
        return name
