"""An audit with its evidence."""

from collections.abc import Sequence

from pydantic import Field

from sparring.commands.audit.detection_page import detection_headline, detection_page
from sparring.commands.audit.page import audit_page
from sparring.commands.audit.record import Audit
from sparring.commands.audit.wording import audit_headline
from sparring.report.base import ExamplesReport
from sparring.report.schema import GalleryItem, Row


class AuditReport(Audit, ExamplesReport):
    """The fields of `report.json`, with a row for each image and eps, and the gallery.

    Each `Row.example` is a path within `examples_folder`.
    """

    record_type = Audit

    rows: list[Row] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[GalleryItem] = Field(default_factory=list, exclude=True, repr=False)

    def headline(self) -> str:
        """The finding in one plain sentence."""
        return (detection_headline if self.detection else audit_headline)(self)

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""
        return (detection_page if self.detection else audit_page)(self, self.gallery)

    def _adds_up(self, rows: Sequence[Row]) -> bool:
        return self.adds_up(rows)
