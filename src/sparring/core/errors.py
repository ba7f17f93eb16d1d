"""The errors that Sparring raises on purpose, and the warnings that it passes on."""

import importlib
import re
from numbers import Integral
from types import ModuleType

Note = tuple[str, str]  # a warning: its code, and a plain message for the report

# Only torch's own allocators for GPUs have a type of error. Others say it in their own words.
_NO_MEMORY = re.compile(
    r"out ?of ?memory|not enough memory|(can't|cannot|failed to) allocate memory|bad_alloc"
    r"|alloc(ation)?_failed"  # cuBLAS, cuDNN and their kin
    r"|unable to find (a valid cudnn algorithm|an engine)"  # none whose workspace fits
    r"|invalid buffer size",  # MPS
    re.IGNORECASE,
)


class InputError(ValueError):
    """A file, model or setting cannot be used. The message names the cause and the mend."""


class SiteError(InputError):
    """A fault in a site's set-up. It tells nothing of the data, so the server may see it."""


class RunError(RuntimeError):
    """The work failed, for a cause that the message names and no traceback would add to."""


def import_extra(module: str, *, extra: str, needed_for: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_for} needs the package '{module}', which does not import ({error}). "
            f"Install Sparring's '{extra}' extra: pip install '.[{extra}]' in its source folder."
        ) from error


def damaged_file(path: object, reason: str) -> InputError:
    return InputError(
        f"{path} is damaged or incomplete ({reason}). Download or write it again; if it comes "
        "from Git LFS, run 'git lfs pull'."
    )


def first_line(error: BaseException, limit: int = 200) -> str:
    """Another library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:limit] if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(
        _NO_MEMORY.search(f"{type(error).__name__}: {error}")
    )


def require(condition: object, flag: str, given: object, wanted: str) -> None:
    if not condition:
        raise InputError(f"{flag} is {given!r}. Give {wanted}.")


def require_counts(**counts: object) -> None:
    for name, count in counts.items():
        whole = count is None or (isinstance(count, Integral) and int(count) > 0)
        require(whole, name, count, "a whole number above 0")


def flag_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
