"""An audit with its evidence."""

from typing import ClassVar

from pydantic import Field

from sparring.commands.audit import page
from sparring.commands.audit.record import Audit
from sparring.report.base import ExamplesReport
from sparring.report.schema import GalleryItem, Row


class AuditReport(Audit, ExamplesReport):
    """The fields of `report.json`, with a row for each image and eps, and the gallery.

    Each `Row.example` is a path within `examples_folder`.
    """

    record_type = Audit
    page: ClassVar = page

    rows: list[Row] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[GalleryItem] = Field(default_factory=list, exclude=True, repr=False)
