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
from sparring.report.names import ONNX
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
    gallery: list[GalleryItem] = Field(default_factory=list, exclude=True, repr=False)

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

    def has_onnx(self) -> bool:
        return self.model_folder is not None and (self.model_folder / ONNX).is_file()

    def evidence_in(self, folder: Path) -> dict[str, Any]:
        evidence = self._model_in(folder) | super().evidence_in(folder)
        check_examples_stay_inside(folder, evidence["rows"])
        return evidence

    def adds_up(self, rows: Sequence[Row]) -> bool:
        return self.audit.adds_up(rows)
