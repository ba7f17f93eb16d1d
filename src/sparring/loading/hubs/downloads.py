"""What the model libraries share: the hub's commits, and short messages when a download fails."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.core.errors import InputError, first_line, import_extra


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


def commit_of(cached_file: object) -> str | None:
    """The commit that a file in the hub's cache belongs to."""
    found = re.search(r"/snapshots/([0-9a-f]{40})/[^/]+$", Path(str(cached_file)).as_posix())
    return found[1] if found else None


def commit_of_timm(network: object) -> str | None:
    """The commit whose weights timm has just loaded, if it took them from the hub."""
    pretrained = getattr(network, "pretrained_cfg", {})
    repository, _, revision = (pretrained.get("hf_hub_id") or "").partition("@")
    if not repository or pretrained.get("source") == "local-dir":
        return None
    hub = import_extra("huggingface_hub", extra="timm", needed_for="A timm model")
    names = (pretrained.get("hf_hub_filename"), "model.safetensors", "pytorch_model.bin")
    files = (
        hub.try_to_load_from_cache(repository, name, revision=revision or None)
        for name in filter(None, names)
    )
    return next(filter(None, map(commit_of, files)), None)


def unknown_name(library: str, name: str, known: Iterable[str]) -> InputError:
    close = difflib.get_close_matches(name.lower(), list(known), n=3)
    guesses = " or ".join(f"{library}:{match}" for match in close)
    mend = f"Did you mean {guesses}?" if close else f"Look it up in {library}'s list_models()."
    return InputError(f"{library} has no classifier named '{name}'. {mend}")
