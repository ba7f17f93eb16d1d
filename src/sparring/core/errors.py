"""The errors that Sparring raises on purpose."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A file, model or setting cannot be used. The message names the cause and the mend."""


def import_extra(module: str, *, extra: str, needed_for: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_for} needs the package '{module}', which does not import ({error}). "
            f"Install Sparring's '{extra}' extra: pip install '.[{extra}]' in its source folder."
        ) from error


def first_line(error: BaseException, limit: int = 200) -> str:
    """Another library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit] if lines else type(error).__name__
