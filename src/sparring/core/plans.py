"""A plan: all that must stay the same for two stretches of work to be one run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparring.core.errors import InputError

_TOO_LONG_TO_SHOW = ("model", "data", "networks", "frozen weights")
_DECIDE_AUGMENT = {"steps", "batch_size", "data"}  # where the user does not
_MEND = "Resume with the same model, data and settings, or choose another --out."
# Whether a model is the same one is settled by its weights and outputs, and not by these.
_NAMING = ("name", "sha256", "revision", "parameters")
_FURTHER_MODELS = ("surrogate", "surrogate_sha256", "locator_sha256")


def refuse_changes(
    folder: Path, before: dict[str, Any], now: dict[str, Any], mend: str | None = None
) -> None:
    before, now = json.loads(json.dumps([before, now]))
    if changed := [name for name, value in before.items() if not _same(name, value, now.get(name))]:
        details = [
            name if name in _TOO_LONG_TO_SHOW else f"{name} (it was {before[name]})"
            for name in changed
            if name != "augment" or _DECIDE_AUGMENT.isdisjoint(changed)
        ]
        raise changed_error(folder, details, mend)


def changed_error(folder: Path, what: Sequence[str], mend: str | None = None) -> InputError:
    return InputError(
        f"Cannot resume {folder}, as this has changed: {', '.join(what)}. {mend or _MEND}"
    )


def _same(name: str, before: Any, now: Any) -> bool:
    if name in _FURTHER_MODELS:
        return (before is None) == (now is None)
    if name == "model" and isinstance(before, list) and isinstance(now, list):
        pairs = zip(before, now, strict=False)
        return len(before) == len(now) and all(_same(name, *pair) for pair in pairs)
    if name == "model" and isinstance(before, dict) and isinstance(now, dict):
        unknown = ("fit",) if before.get("fit") is None else ()
        return all(now.get(key) == before[key] for key in before.keys() - {*_NAMING, *unknown})
    if isinstance(before, str) and isinstance(now, str):  # a report keeps only a path's end
        return before.replace("\\", "/").split("/")[-1] == now.replace("\\", "/").split("/")[-1]
    return bool(before == now)
