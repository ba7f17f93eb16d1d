"""A model's answers, with a row for each image."""

import json
from pathlib import Path

from pydantic import Field

from sparring.commands.predict.box_rows import format_boxes
from sparring.commands.predict.page import prediction_headline, prediction_page
from sparring.commands.predict.record import Answer, Drawn, Prediction
from sparring.report.base import Report
from sparring.report.detection_schema import Box
from sparring.report.names import BOXES
from sparring.report.samples import format_answers


class PredictionReport(Prediction, Report):
    """The fields of `report.json`, with the answer for each image, in the data's order."""

    rows: list[Answer] = Field(default_factory=list, exclude=True, repr=False)
    # A detector's: its boxes, some images with them, and the folder that has a picture of each.
    boxes: list[Box] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[Drawn] = Field(default_factory=list, exclude=True, repr=False)
    examples_folder: Path | None = Field(default=None, exclude=True, repr=False)

    def headline(self) -> str:
        """The finding in one plain sentence."""
        return prediction_headline(self)

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""
        return prediction_page(self, self.rows, self.gallery)

    def _samples_csv(self) -> str:
        return format_answers(self.rows)

    def _gallery_json(self) -> str | None:
        return json.dumps([item.model_dump() for item in self.gallery]) if self.gallery else None

    def _examples_source(self) -> Path | None:
        return self.examples_folder

    def _files(self) -> dict[str, bytes | str | None]:
        own = {BOXES: format_boxes(self.boxes)} if self.detection else {}
        return {**own, **super()._files()}
