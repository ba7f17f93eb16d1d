"""An audit with its evidence."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import Field

from sparring.commands.audit import page
from sparring.commands.audit.figures import audit_figures
from sparring.commands.audit.record import Audit
from sparring.commands.audit.scope import model_card
from sparring.report.base import ExamplesReport
from sparring.report.judging import Figure
from sparring.report.names import CARD
from sparring.report.schema import GalleryItem, Row, rows_by_group


class AuditReport(Audit, ExamplesReport):
    """The fields of `report.json`, with a row for each image and eps, and the gallery.

    Each `Row.example` is a path within `examples_folder`.
    """

    record_type = Audit
    page: ClassVar = page

    rows: list[Row] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[GalleryItem] = Field(default_factory=list, exclude=True, repr=False)

    def figures(self) -> Iterable[Figure]:
        return audit_figures(self)

    def model_card(self) -> str:
        """The content of `model-card.md`: metadata and a section for a Hugging Face model card."""
        return model_card(self, self.headline(), self._tables())

    def by_group(self) -> dict[tuple[str, str], "AuditReport"]:
        """By column and value: the audit with only that group's rows and figures."""
        rows, parts = rows_by_group(self.rows), {}
        of_the_whole: dict[str, Any] = {"groups": [], "classes": []}
        for group in self.groups:
            key = group.column, group.value
            own = {name: value for name, value in group if name in Audit.model_fields}
            own["data"] = self.data.model_copy(update={"skipped": group.skipped})
            parts[key] = self.model_copy(update=own | {"rows": rows[key]} | of_the_whole)
        return parts

    def _evidence_files(self) -> dict[str, bytes | str | None]:
        return super()._evidence_files() | {CARD: self.model_card()}
