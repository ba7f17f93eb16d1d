"""A plan: all that must stay the same for two stretches of work to be one run."""

import json
from pathlib import Path
from typing import Any

from sparring.core.errors import InputError


def refuse_changes(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    before, now = json.loads(json.dumps([before, now]))
    if changed := [name for name, value in before.items() if now.get(name) != value]:
        details = [
            name if name in ("model", "data") else f"{name} (it was {before[name]})"
            for name in changed
        ]
        raise InputError(
            f"Cannot resume {folder}, as this has changed: {', '.join(details)}. "
            "Resume with the same model, data and settings, or choose another --out."
        )
