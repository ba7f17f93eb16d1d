"""What every kind of report can do: become JSON, a page, a notebook cell and a run folder."""

import html
import json
import math
from abc import abstractmethod
from os import PathLike
from pathlib import Path

from pydantic import Field

from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.report.folder import (
    EXAMPLES,
    GALLERY,
    PAGE,
    REPORT,
    SAMPLES,
    claim_folder,
    copy_between_runs,
    has_model,
    holds_training,
    model_files,
    remove_model,
)
from sparring.report.schema import Record


class Report(Record):
    """A record with evidence. Subclasses exclude the evidence from the JSON."""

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

    def to_json(self) -> str:
        """The content of `report.json`. A number that is not finite becomes null."""
        return json.dumps(_finite(self.model_dump()), indent=2, allow_nan=False) + "\n"

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the whole run folder. One that holds anything needs `overwrite`."""
        folder = Path(folder).expanduser()
        # All that can fail in the report itself fails before an earlier run is removed.
        files, source = self._files(), self._examples_source()
        claim_folder(folder, overwrite=overwrite, spare=source / EXAMPLES if source else None)
        self._write(folder, files)
        return folder

    def _write(self, folder: Path, files: dict[str, bytes | str | None]) -> None:
        self._copy_attachments(folder)
        for name, content in files.items():
            if content is None:
                (folder / name).unlink(missing_ok=True)
            else:
                write_atomically(folder / name, content)

    def _copy_attachments(self, folder: Path) -> None:
        if source := self._examples_source():
            copy_between_runs(source, folder, [EXAMPLES])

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

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the whole run folder. One that holds anything needs `overwrite`."""
        source = self.model_folder
        if source is not None and not has_model(source):
            raise InputError(
                f"The model of this report is no longer in {source}. "
                "Put it back, or load the report from a folder that has it."
            )
        folder, files = Path(folder).expanduser(), self._files()
        replaces_model = (
            self._trains()
            and holds_training(folder)
            and (source is None or source.resolve() != folder.resolve())
        )
        claim_folder(folder, overwrite=overwrite)
        if replaces_model:  # or the earlier run's ONNX file would pass for this one's
            remove_model(folder)
        self._write(folder, files)
        return folder

    def _trains(self) -> bool:
        return True

    def _copy_attachments(self, folder: Path) -> None:
        if self.model_folder is not None:
            copy_between_runs(self.model_folder, folder, model_files(self.model_folder))


def write_report(report: Report, folder: Path) -> None:
    """Write the files into a folder that `claim_folder` has already made ready."""
    report._write(folder, report._files())


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
