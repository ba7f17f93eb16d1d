"""What a prediction's `report.json` and `samples.csv` hold."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from sparring.commands.predict.settings import PredictSettings
from sparring.report.record import Of, Record, RunRecord
from sparring.report.schema import DataFacts, Finding, ModelFacts
from sparring.report.text import share_of
from sparring.tasks.presentation import View
from sparring.tasks.record import TaskRecord


class AnswerTally(Record):
    """One class that some image is labelled as, or is taken for."""

    label: int
    name: str
    predicted: Annotated[int, Of("answered")]  # images given this answer
    samples: int | None  # images with this label; None without labels
    clean: Annotated[int | None, Of("samples")]  # those given this answer


class Prediction(TaskRecord, RunRecord):
    """The content of a prediction's `report.json`. Without labels it has no `metrics`."""

    kind: Literal["predict"] = "predict"
    samples: int
    clean: Annotated[int | None, Of("answered")]  # images that are right; None without labels
    unanswered: Annotated[int, Of("samples")]  # images whose output was not finite
    classes: list[AnswerTally]  # by ascending label
    seconds: float
    warnings: list[Finding]
    model: ModelFacts
    data: DataFacts
    settings: PredictSettings
    command: str | None  # repeats the run; None where the model or data were Python objects
    versions: dict[str, str]
    created: str  # ISO 8601, UTC

    @property
    def answered(self) -> int:
        return self.samples - self.unanswered

    def every_view(self) -> list[View]:
        return [View("No attack", self.metrics, right=share_of(self.clean, self.samples))]

    def check(self) -> None:
        if sum(tally.predicted for tally in self.classes) != self.answered:
            raise ValueError("its counts contradict each other")


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """A line of a prediction's `samples.csv`: one image."""

    index: int
    image: str = ""  # the file, relative to the data
    label: int | None = None
    label_name: str = ""
    prediction: int | None = None  # None if the output was not finite
    prediction_name: str = ""
    confidence: Annotated[float | None, Field(ge=0, le=1)] = None  # the softmax at the prediction

    @property
    def is_right(self) -> bool:
        return self.label is not None and self.prediction == self.label


class Drawn(Record):
    """An image with its prediction drawn on it, as base64 PNG."""

    index: int
    image: str
    picture: str
