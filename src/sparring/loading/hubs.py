"""What the model libraries share: no telemetry, and short messages when a download fails."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

from sparring.core.errors import InputError, first_line, import_extra

_SILENCERS = (
    "HF_HUB_DISABLE_TELEMETRY",
    "ORT_DISABLE_TELEMETRY",
    "DISABLE_SAFETENSORS_CONVERSION",  # or transformers asks a service to convert old checkpoints
)


def import_library(module: str, *, extra: str, needed_for: str) -> ModuleType:
    """`import_extra` with telemetry off. The libraries read these switches as they start."""
    for switch in _SILENCERS:
        os.environ.setdefault(switch, "1")
    return import_extra(module, extra=extra, needed_for=needed_for)


@contextmanager
def fetching(spec: str, mend: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load '{spec}': {first_line(error).rstrip('.')}. {mend}"
        ) from error


def unknown_name(library: str, name: str, known: Iterable[str]) -> InputError:
    close = difflib.get_close_matches(name.lower(), list(known), n=3)
    guesses = " or ".join(f"{library}:{match}" for match in close)
    mend = f"Did you mean {guesses}?" if close else f"Look it up in {library}'s list_models()."
    return InputError(f"{library} has no classifier named '{name}'. {mend}")
