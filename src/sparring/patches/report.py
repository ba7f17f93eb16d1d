"""A patch run with its evidence and its patches."""

import json

from pydantic import ConfigDict, Field

from sparring.patches.files import as_pdf
from sparring.patches.page import patch_headline, patch_page
from sparring.patches.record import PatchExample, Patching, PatchRow
from sparring.report.base import Report
from sparring.report.names import PATCH_FILES
from sparring.report.samples import format_patch_rows


class PatchReport(Patching, Report):
    """The fields of `report.json`, with the rows, the examples, and each patch's PNG by name."""

    model_config = ConfigDict(val_json_bytes="base64")  # as the patches travel between ranks

    rows: list[PatchRow] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[PatchExample] = Field(default_factory=list, exclude=True, repr=False)
    patches: dict[str, bytes] = Field(default_factory=dict, exclude=True, repr=False)

    def headline(self) -> str:
        """The finding in one plain sentence."""
        return patch_headline(self)

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""
        return patch_page(self, self.patches, self.gallery)

    def _products(self) -> tuple[str, ...]:
        return PATCH_FILES

    def _files(self) -> dict[str, bytes | str | None]:
        pages = {
            name.removesuffix(".png") + ".pdf": as_pdf(png, self.settings.print_cm)
            for name, png in self.patches.items()
        }
        return {**self.patches, **pages, **super()._files()}

    def _samples_csv(self) -> str:
        return format_patch_rows(self.rows)

    def _gallery_json(self) -> str | None:
        return json.dumps([item.model_dump() for item in self.gallery]) if self.gallery else None
