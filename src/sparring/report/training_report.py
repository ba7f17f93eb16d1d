"""A training run with its evidence and its model."""

from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from sparring.core.errors import InputError
from sparring.report.audit_report import AuditReport
from sparring.report.base import Report
from sparring.report.folder import (
    MODEL_NAMES,
    ONNX,
    claim_folder,
    copy_between_runs,
    has_model,
    holds_training,
    remove_model,
)
from sparring.report.schema import Audit, Exhibit, Finding, Row
from sparring.report.training_page import training_headline, training_page
from sparring.report.training_schema import Training


class TrainReport(Training, Report):
    """The fields of `report.json`, with the final audit's rows and gallery.

    `model_folder` is where the model's files lie. `classifier` is the trained model, which takes
    images in [0, 1] and knows its classes. `network` is the bare module within it, which applies no
    mean or std. Both are None in a report that was loaded.
    """

    rows: list[Row] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[Exhibit] = Field(default_factory=list, exclude=True, repr=False)
    model_folder: Path | None = Field(default=None, exclude=True, repr=False)
    network: Any = Field(default=None, exclude=True, repr=False)
    classifier: Any = Field(default=None, exclude=True, repr=False)

    @field_validator("before", "audit")
    @classmethod
    def _without_evidence(cls, audit: Audit) -> Audit:
        return Audit(**{name: getattr(audit, name) for name in Audit.model_fields})

    def audited(self) -> AuditReport:
        """The final audit, with its rows and gallery."""
        return AuditReport(**dict(self.audit), rows=self.rows, gallery=self.gallery)

    def all_warnings(self) -> list[Finding]:
        """The training's warnings, then the final audit's. One that both give comes once."""
        return list(dict.fromkeys([*self.warnings, *self.audit.warnings]))

    def headline(self) -> str:
        """The finding in one plain sentence."""
        return training_headline(self)

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""
        has_onnx = self.model_folder is not None and (self.model_folder / ONNX).is_file()
        return training_page(self, self.all_warnings(), self.gallery, has_onnx=has_onnx)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write a run folder, with the model. One that holds anything needs `overwrite`."""
        source = self.model_folder
        if source is not None and not has_model(source):
            raise InputError(
                f"The model of this report is no longer in {source}. "
                "Put it back, or load the report from a folder that has it."
            )
        folder, files = Path(folder).expanduser(), self._files()
        replaces_model = holds_training(folder) and (
            source is None or source.resolve() != folder.resolve()
        )
        claim_folder(folder, overwrite=overwrite)
        if replaces_model:  # or the earlier run's ONNX file would pass for this one's
            remove_model(folder)
        self._write(folder, files)
        return folder

    def _copy_attachments(self, folder: Path) -> None:
        if self.model_folder is not None:
            copy_between_runs(self.model_folder, folder, MODEL_NAMES)

    def _samples_csv(self) -> str:
        return self.audited()._samples_csv()

    def _gallery_json(self) -> str | None:
        return self.audited()._gallery_json()
