"""A plan: all that must stay the same for two stretches of work to be one run."""

import json
from pathlib import Path
from typing import Any

from sparring.core.errors import InputError

_TOO_LONG_TO_SHOW = ("model", "data", "networks", "frozen weights")
_DECIDE_AUGMENT = {"steps", "batch_size", "data"}  # where the user does not
_MEND = "Resume with the same model, data and settings, or choose another --out."


def refuse_changes(
    folder: Path, before: dict[str, Any], now: dict[str, Any], mend: str | None = None
) -> None:
    before, now = json.loads(json.dumps([before, now]))
    if changed := [name for name, value in before.items() if now.get(name) != value]:
        details = [
            name if name in _TOO_LONG_TO_SHOW else f"{name} (it was {before[name]})"
            for name in changed
            if name != "augment" or _DECIDE_AUGMENT.isdisjoint(changed)
        ]
        raise InputError(
            f"Cannot resume {folder}, as this has changed: {', '.join(details)}. {mend or _MEND}"
        )
