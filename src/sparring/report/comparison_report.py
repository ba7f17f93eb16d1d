"""A comparison of audits with its evidence."""

import json

from pydantic import Field

from sparring.report.base import Report
from sparring.report.comparison_page import comparison_headline, comparison_page
from sparring.report.samples import format_paired_rows
from sparring.report.schema import Comparison, Exhibit, PairedRow


class ComparisonReport(Comparison, Report):
    """The fields of `report.json`, with the paired statuses and a few pictures from each run."""

    rows: list[PairedRow] = Field(default_factory=list, exclude=True, repr=False)
    gallery: dict[str, list[Exhibit]] = Field(default_factory=dict, exclude=True, repr=False)

    def worst_drop(self) -> float:
        """The largest fall in robust accuracy from the baseline, at any eps; 0 if none fell."""
        falls = [item.lost - item.gained for item in self.differences if item.eps is not None]
        return max([0, *falls]) / self.samples

    def headline(self) -> str:
        """The finding in one plain sentence."""
        return comparison_headline(self)

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""
        return comparison_page(self, self.gallery)

    def _samples_csv(self) -> str:
        return format_paired_rows(self.rows, [run.name for run in self.runs])

    def _gallery_json(self) -> str | None:
        pictures = {
            name: [item.model_dump() for item in exhibits]
            for name, exhibits in self.gallery.items()
        }
        return json.dumps(pictures) if pictures else None
