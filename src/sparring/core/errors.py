"""The errors that Sparring raises on purpose, and the warnings that it passes on."""

import importlib
import os
import re
from contextlib import suppress
from importlib import metadata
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
_SILENCERS = (
    "HF_HUB_DISABLE_TELEMETRY",
    "ORT_DISABLE_TELEMETRY",
    "DISABLE_SAFETENSORS_CONVERSION",  # or transformers asks a service to convert old checkpoints
)


class InputError(ValueError):
    """A file, model or setting cannot be used. The message names the cause and the mend."""


class SiteError(InputError):
    """A fault in a site's set-up. It tells nothing of the data, so the server may see it."""


class RunError(RuntimeError):
    """The work failed, for a cause that the message names and no traceback would add to."""


def import_extra(module: str, *, extra: str, needed_for: str) -> ModuleType:
    """Import an optional dependency with its telemetry off, or say which extra brings it."""
    for switch in _SILENCERS:  # the libraries read them as they start
        os.environ.setdefault(switch, "1")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = str(error.name or module).partition(".")[0]
        raise InputError(f"{needed_for} needs '{missing}'. {how_to_install(extra)}") from error
    except (ImportError, OSError, RuntimeError) as error:  # such as torchvision for another torch
        raise InputError(
            f"{needed_for} needs '{module}', which is installed but does not import "
            f"({first_line(error)}). Give the '{extra}' extra the system libraries that it lacks, "
            "or install it again together with torch, from one index."
        ) from error


def how_to_install(extra: str) -> str:
    """By its packages, which is right whether Sparring came from a wheel, git or a folder."""
    needs = []
    with suppress(metadata.PackageNotFoundError):
        declared = (each.partition("; extra == ") for each in metadata.requires("sparring") or ())
        needs = [f'"{need}"' for need, _, own in declared if own.strip("'\"") == extra]
    listed = " ".join(needs) or f'".[{extra}]"'
    return f"Install Sparring's '{extra}' extra: pip install {listed}"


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
