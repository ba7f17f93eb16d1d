"""An audit with its evidence."""

from collections.abc import Iterator, Sequence

from pydantic import Field

from sparring.commands.audit.page import audit_page, audit_summary
from sparring.commands.audit.record import Audit
from sparring.commands.audit.wording import audit_headline
from sparring.report.base import ExamplesReport
from sparring.report.schema import GalleryItem, Row
from sparring.report.tables import Table


class AuditReport(Audit, ExamplesReport):
    """The fields of `report.json`, with a row for each image and eps, and the gallery.

    Each `Row.example` is a path within `examples_folder`.
    """

    record_type = Audit

    rows: list[Row] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[GalleryItem] = Field(default_factory=list, exclude=True, repr=False)

    def headline(self) -> str:
        return audit_headline(self)

    def to_html(self) -> str:
        return audit_page(self, self.gallery)

    def summary(self) -> Iterator[Table | str]:
        return audit_summary(self)

    def _adds_up(self, rows: Sequence[Row]) -> bool:
        return self.adds_up(rows)
