"""What every kind of report can do: become JSON, a page, a notebook cell and a run folder."""

import html
import json
import math
from abc import abstractmethod
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.report.folder import (
    claim_folder,
    copy_between_runs,
    has_model,
    locked,
    model_files,
    refuse_occupied,
)
from sparring.report.names import EXAMPLES, GALLERY, MODEL_FILES, PAGE, REPORT, SAMPLES
from sparring.report.paths import scrubbed_fields
from sparring.report.schema import Record
from sparring.report.written import found, refuse_foreign, remove, stored, written


class Report(Record):
    """A record with evidence. Subclasses exclude the evidence from the JSON.

    However it is made, it holds no absolute path.
    """

    def model_post_init(self, context: Any, /) -> None:
        vars(self).update(scrubbed_fields(self))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        copy.model_post_init(None)
        return copy

    @abstractmethod
    def headline(self) -> str:
        """The finding in one plain sentence."""

    @abstractmethod
    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""

    @abstractmethod
    def _samples_csv(self) -> str: ...

    @abstractmethod
    def _gallery_json(self) -> str | None: ...

    def _examples_source(self) -> Path | None:
        """The folder whose `examples` tree travels with the report."""
        return None

    def _attachments(self) -> tuple[Path, list[str]] | None:
        """A folder, and the names of those of its files that travel with the report."""
        if (source := self._examples_source()) is None:
            return None
        names = found(source, [f"{EXAMPLES}/**/*"])
        return source, [name for name in names if (source / name).is_file()]

    def _products(self) -> tuple[str, ...]:
        """Patterns for an earlier run's model or patches, where they would pass for this one's."""
        return ()

    def to_json(self) -> str:
        """The content of `report.json`. A number that is not finite becomes null."""
        return json.dumps(_finite(self.model_dump()), indent=2, allow_nan=False) + "\n"

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the whole run folder. One that holds anything needs `overwrite`."""
        folder = Path(folder).expanduser()
        # All that can fail in the report itself fails before an earlier run is removed.
        files, (source, attached) = self._files(), self._attachments() or (folder, [])
        is_there = source.resolve() == folder.resolve()
        with locked(folder):
            refuse_occupied(folder, overwrite=overwrite)
            self._refuse_own_source(folder)
            refuse_foreign(folder, [*files, *(() if is_there else attached)])
            spare = attached if is_there else ()
            claim_folder(folder, overwrite=overwrite, writes=self._products(), spare=spare)
            self._write(folder, files)
        return folder

    def _refuse_own_source(self, folder: Path) -> None:
        there, fields = stored(folder / REPORT), vars(self)
        audit = there.get("audit") or there.get("pooled") or there
        model, when = audit.get("model", {}).get("sha256"), audit.get("created")
        if any((run.model.sha256, run.created) == (model, when) for run in fields.get("runs", ())):
            raise InputError(f"{folder} is one of the runs. Choose another folder with --out.")
        own = vars(fields.get("pooled", self)).get("model")
        is_training = there.get("kind") in ("train", "federate-train")
        if is_training and own and own.sha256 == model and there["kind"] != fields["kind"]:
            raise InputError(
                f"{folder} holds the training that made this report's model. Choose another folder."
            )

    def _write(self, folder: Path, files: dict[str, bytes | str | None]) -> None:
        source, attached = self._attachments() or (folder, [])
        copy_between_runs(source, folder, attached)
        for name, content in files.items():
            if content is None:
                remove(folder, {name} & written(folder, [name]))
            else:
                write_atomically(folder / name, content)

    def _files(self) -> dict[str, bytes | str | None]:
        # The report comes last: its presence says that the folder is whole.
        return {
            SAMPLES: self._samples_csv(),
            GALLERY: self._gallery_json(),
            PAGE: self.to_html(),
            REPORT: self.to_json(),
        }

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox title="Sparring report" srcdoc="{html.escape(self.to_html())}" '
            'style="width: 100%; height: 900px; border: 1px solid #dde2ea; border-radius: 8px">'
            "</iframe>"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline()}>"

    def __str__(self) -> str:
        return self.headline()


class ModelReport(Report):
    """The report of a run that may have saved a model, which then travels with it."""

    model_folder: Path | None = Field(default=None, exclude=True, repr=False)

    def _attachments(self) -> tuple[Path, list[str]] | None:
        if (source := self.model_folder) is None:
            return None
        if not has_model(source):
            raise InputError(
                f"The model of this report is no longer in {source}. "
                "Put it back, or load the report from a folder that has it."
            )
        return source, model_files(source)

    def _products(self) -> tuple[str, ...]:
        return MODEL_FILES


def write_report(report: Report, folder: Path) -> None:
    """Write the files into a folder that `claim_folder` has already made ready."""
    report._write(folder, report._files())


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
