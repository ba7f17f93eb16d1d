"""A model's answers, with a row for each image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from sparring.commands.predict import page
from sparring.commands.predict.record import Answer, Drawn, Prediction
from sparring.report.base import ExamplesReport
from sparring.report.reading import blaming
from sparring.report.rows import format_rows, read_rows


class PredictionReport(Prediction, ExamplesReport):
    """The fields of `report.json`, with the answer for each image, in the data's order."""

    record_type = Prediction
    page: ClassVar = page

    rows: list[Answer] = Field(default_factory=list, exclude=True, repr=False)
    boxes: list[Any] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[Drawn] = Field(default_factory=list, exclude=True, repr=False)

    def model_post_init(self, context: Any, /) -> None:
        kind = self.presentation.unit_row
        self.boxes[:] = [kind(**each) if isinstance(each, dict) else each for each in self.boxes]
        super().model_post_init(context)

    def pointers(self, folder: Path) -> list[str]:
        return [f"Answers: {folder / self.presentation.answers_file}"]

    def evidence_in(self, folder: Path) -> dict[str, Any]:
        evidence, task = super().evidence_in(folder), self.presentation
        if task.unit_row:
            with blaming(folder / task.answers_file):
                evidence["boxes"] = read_rows(task.unit_row, folder / task.answers_file)
        return evidence

    def _evidence_files(self) -> dict[str, bytes | str | None]:
        task = self.presentation
        own = {task.answers_file: format_rows(task.unit_row, self.boxes)} if task.unit_row else {}
        return own | super()._evidence_files()

    def adds_up(self, rows: Sequence[Answer]) -> bool:
        stated = Counter[int | None]({tally.label: tally.predicted for tally in self.classes})
        stated[None] = self.unanswered
        right = sum(row.is_right for row in rows)
        return Counter(row.prediction for row in rows) == stated and right == (self.clean or 0)
