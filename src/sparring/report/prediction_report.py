"""A model's answers, with a row for each image."""

from pydantic import Field

from sparring.report.base import Report
from sparring.report.prediction_page import prediction_headline, prediction_page
from sparring.report.prediction_schema import Answer, Prediction
from sparring.report.samples import format_answers


class PredictionReport(Prediction, Report):
    """The fields of `report.json`, with the answer for each image, in the data's order."""

    rows: list[Answer] = Field(default_factory=list, exclude=True, repr=False)

    def headline(self) -> str:
        """The finding in one plain sentence."""
        return prediction_headline(self)

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""
        return prediction_page(self, self.rows)

    def _samples_csv(self) -> str:
        return format_answers(self.rows)

    def _gallery_json(self) -> None:
        return None
