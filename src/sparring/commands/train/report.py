"""A training run with its evidence and its model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, field_validator

from sparring.commands.audit.record import Audit
from sparring.commands.audit.report import AuditReport
from sparring.commands.train import page
from sparring.commands.train.record import Training
from sparring.report.base import ModelReport
from sparring.report.folder import check_examples_stay_inside
from sparring.report.names import ONNX, REPORT, SAMPLES_BEFORE
from sparring.report.reading import blaming
from sparring.report.rows import format_rows, read_rows
from sparring.report.schema import Finding, GalleryItem, Row


class TrainReport(Training, ModelReport):
    """The fields of `report.json`, with the final audit's rows and gallery.

    `model_folder` is where the model's files lie. `trained_model` takes images in [0, 1] and knows
    its classes; its `network` is the bare module, which applies no mean or std. It is None in a
    report that was loaded.
    """

    record_type = Training
    page: ClassVar = page

    rows: list[Row] = Field(default_factory=list, exclude=True, repr=False)
    rows_before: list[Row] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[GalleryItem] = Field(default_factory=list, exclude=True, repr=False)

    @field_validator("before", "audit")
    @classmethod
    def _without_evidence(cls, audit: Audit) -> Audit:
        return Audit(**{name: getattr(audit, name) for name in Audit.model_fields})

    def audited(self) -> AuditReport:
        """The final audit, with its rows and gallery."""
        return AuditReport(**dict(self.audit), rows=self.rows, gallery=self.gallery)

    def audited_before(self) -> AuditReport:
        """The audit of the starting weights, with its rows."""
        return AuditReport(**dict(self.before), rows=self.rows_before)

    def all_warnings(self) -> list[Finding]:
        """The training's warnings, then the final audit's. One that both give comes once."""
        return list(dict.fromkeys([*self.warnings, *self.audit.warnings]))

    def has_onnx(self) -> bool:
        return self.model_folder is not None and (self.model_folder / ONNX).is_file()

    def evidence_in(self, folder: Path) -> dict[str, Any]:
        evidence = self._model_in(folder) | super().evidence_in(folder)
        check_examples_stay_inside(folder, evidence["rows"])
        if (file := folder / SAMPLES_BEFORE).exists():
            with blaming(file):
                evidence["rows_before"] = rows = read_rows(Row, file, ())
                if not self.before.adds_up(rows):
                    raise ValueError(f"its rows do not add up to the counts in {REPORT}")
        return evidence

    def _evidence_files(self) -> dict[str, bytes | str | None]:
        before = format_rows(Row, self.rows_before, ()) if self.rows_before else None
        return {SAMPLES_BEFORE: before} | super()._evidence_files()

    def adds_up(self, rows: Sequence[Row]) -> bool:
        return self.audit.adds_up(rows)
