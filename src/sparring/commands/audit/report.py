"""An audit with its evidence."""

import json
from pathlib import Path

from pydantic import Field

from sparring.commands.audit.detection_page import detection_headline, detection_page
from sparring.commands.audit.page import audit_page
from sparring.core.errors import InputError
from sparring.report.base import Report
from sparring.report.names import EXAMPLES
from sparring.report.samples import format_rows
from sparring.report.schema import Audit, GalleryItem, Row
from sparring.report.wording import audit_headline


class AuditReport(Audit, Report):
    """The fields of `report.json`, with a row for each image and eps, and the gallery.

    Each `Row.example` is a path within `examples_folder`.
    """

    rows: list[Row] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[GalleryItem] = Field(default_factory=list, exclude=True, repr=False)
    examples_folder: Path | None = Field(default=None, exclude=True, repr=False)

    def headline(self) -> str:
        """The finding in one plain sentence."""
        return (detection_headline if self.detection else audit_headline)(self)

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""
        return (detection_page if self.detection else audit_page)(self, self.gallery)

    def _samples_csv(self) -> str:
        return format_rows(self.rows)

    def _gallery_json(self) -> str | None:
        return json.dumps([item.model_dump() for item in self.gallery]) if self.gallery else None

    def _examples_source(self) -> Path | None:
        if self.examples_folder is None:
            return None
        if not (self.examples_folder / EXAMPLES).is_dir() and any(row.example for row in self.rows):
            raise InputError(
                f"The examples of this report are no longer in {self.examples_folder / EXAMPLES}. "
                "Put them back, or load the report from a folder that has them."
            )
        return self.examples_folder
