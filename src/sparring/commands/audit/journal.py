"""An audit's progress on disk, from which `--resume` continues."""

import json
import uuid
from pathlib import Path
from typing import Any

from pydantic import Field

from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.core.plans import refuse_changes
from sparring.options.search import AuditSettings
from sparring.parallel.ranks import Ranks
from sparring.report.names import JOURNAL_FILES, PLAN, PROGRESS
from sparring.report.record import Record
from sparring.report.schema import GalleryItem, Row
from sparring.report.written import found, remove, written
from sparring.search.tallies import view
from sparring.tasks.migration import stats_from_rows, stats_from_tables

# Any later release resumes this format. See the samples `progress_format_*` among the tests.
_FORMAT = 2


class Part(Record):
    """The audit of some images."""

    indices: list[int] = Field(default_factory=list)
    rows: list[Row] = Field(default_factory=list)
    counts: dict[str, int | float] = Field(default_factory=dict)
    gallery: list[GalleryItem] = Field(default_factory=list)
    skipped: dict[int, str] = Field(default_factory=dict)
    seconds: float = 0.0  # of the wall time of the whole run
    plan: str | None = None  # the id in `plan.json`


class Journal:
    """`progress/plan.json` says which audit this is; each other file is a finished `Part`.

    A rank can outlive its run, so a part counts only if it has the plan's id.
    """

    def __init__(self, run_folder: Path, plan: dict[str, Any], ranks: Ranks) -> None:
        self.folder = run_folder / PROGRESS
        self.plan_id: str | None = None
        self.loaded_plan: dict[str, Any] = {}
        self._file, self._plan, self._ranks = run_folder / PLAN, plan, ranks

    def begin(self) -> None:
        def write() -> str:
            plan_id = uuid.uuid4().hex
            content = {"format": _FORMAT, "id": plan_id, "plan": self._plan}
            write_atomically(self._file, json.dumps(content, indent=2))
            return plan_id

        self.plan_id = self._ranks.on_first(write)

    def add(self, part: Part) -> None:
        named = part.model_copy(update={"plan": self.plan_id})
        write_atomically(self.folder / f"part-{part.indices[0]}.json", to_text(named))

    def load(self) -> list[Part] | None:
        """The finished parts, on every rank; None if no audit has begun."""
        if not self._ranks.on_first(self._file.is_file):
            return None
        self.plan_id, self.loaded_plan, texts = self._ranks.on_first(self._read)
        return list(map(from_text, texts))

    def _read(self) -> tuple[str | None, dict[str, Any], list[str]]:
        try:
            content = json.loads(self._file.read_bytes())
            if content["format"] > _FORMAT:
                raise InputError(
                    f"{self.folder} was written by a newer Sparring. Upgrade to resume."
                )
            # A setting that is newer than the journal had its default.
            defaults = AuditSettings().model_dump(include=set(self._plan))
            refuse_changes(self.folder.parent, defaults | content["plan"], self._plan)
            paths = sorted(self.folder.glob("part-[0-9]*.json"))
            saved = [from_text(path.read_text("utf-8")) for path in paths]
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The progress in {self.folder} is damaged. Start again with --overwrite."
            ) from error
        parts, done = [], set[int]()
        for part in saved:
            if part.plan == content.get("id") and done.isdisjoint(part.indices):
                parts.append(part)
                done.update(part.indices)
        return content.get("id"), content["plan"], list(map(to_text, parts))

    def remove(self) -> None:
        if self._ranks.rank:
            return
        # The plan goes first, so that a half-removed journal is never resumed.
        run = self.folder.parent
        names = found(run, JOURNAL_FILES)
        own = written(run, set(names))
        remove(run, [name for name in names if name in own])


# Through `json`, which keeps a file name that is not valid Unicode.
def to_text(part: Part) -> str:
    return json.dumps(part.model_dump())


def from_text(text: str) -> Part:
    content = json.loads(text)
    if tables := content.pop("boxes", None):  # format 1 kept a detector's boxes, and not its stats
        content["counts"] = stats_from_tables(content["counts"], tables)
    part = Part.model_validate(content)
    if view("clean") + "/images" not in part.counts:  # nor did it keep a classifier's accuracy
        part.counts.update(stats_from_rows(part.rows))
    return part
