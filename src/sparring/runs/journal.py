"""An audit's progress on disk, from which `--resume` continues."""

import json
import shutil
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.core.plans import refuse_changes
from sparring.report.folder import PROGRESS
from sparring.report.schema import AuditSettings, Exhibit, Record, Row

# Any later release resumes this format. See the sample in `tests/runs/progress_format_1`.
_FORMAT = 1


class Part(Record):
    """The audit of some images."""

    indices: list[int] = Field(default_factory=list)
    rows: list[Row] = Field(default_factory=list)
    counts: dict[str, int] = Field(default_factory=dict)
    gallery: list[Exhibit] = Field(default_factory=list)
    skipped: dict[int, str] = Field(default_factory=dict)
    boxes: dict[str, str] = Field(default_factory=dict)  # a detector's, as a `Census` keeps them
    seconds: float = 0.0  # of the wall time of the whole run


class Journal:
    """`progress/plan.json` says which audit this is; each other file is a finished `Part`."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / PROGRESS
        self._plan = self.folder / "plan.json"

    def exists(self) -> bool:
        return self._plan.is_file()

    def begin(self, plan: dict[str, Any]) -> None:
        write_atomically(self._plan, json.dumps({"format": _FORMAT, "plan": plan}, indent=2))

    def add(self, part: Part) -> None:
        write_atomically(self.folder / f"part-{part.indices[0]}.json", to_text(part))

    def read(self, plan: dict[str, Any]) -> list[Part]:
        """The finished parts, if they belong to this plan."""
        try:
            stored = json.loads(self._plan.read_bytes())
            if stored["format"] > _FORMAT:
                raise InputError(
                    f"{self.folder} was written by a newer Sparring. Upgrade to resume."
                )
            # A setting that is newer than the journal had its default.
            defaults = AuditSettings(eps=[]).model_dump(include=set(plan))
            refuse_changes(self.folder.parent, defaults | stored["plan"], plan)
            paths = sorted(self.folder.glob("part-*.json"))
            return [from_text(path.read_text("utf-8")) for path in paths]
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError) as error:
            raise InputError(
                f"The progress in {self.folder} is damaged. Start again with --overwrite."
            ) from error

    def remove(self) -> None:
        # The plan goes first, so that a half-removed journal is never resumed.
        self._plan.unlink()
        shutil.rmtree(self.folder)


# Through `json`, which keeps a file name that is not valid Unicode.
def to_text(part: Part) -> str:
    return json.dumps(part.model_dump())


def from_text(text: str) -> Part:
    return Part.model_validate(json.loads(text))
