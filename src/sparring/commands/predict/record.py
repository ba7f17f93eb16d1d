"""What a prediction's `report.json` and `samples.csv` hold."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from sparring.report.detection_schema import Detection
from sparring.report.schema import FORMAT, DataFacts, Finding, ModelFacts, Record


class PredictSettings(Record):
    seed: int = 0
    limit: int | None = None
    batch_size: int | None = None
    min_score: float | None = None  # of a detector's boxes
    save_pictures: bool = False
    no_images: bool = False
    device: str = "cpu"
    ranks: int = 1


class AnswerTally(Record):
    """One class that some image is labelled as, or is taken for."""

    label: int
    name: str
    predicted: int  # images given this answer
    samples: int | None  # images with this label; None without labels
    clean: int | None  # of `samples`, those given this answer


class Prediction(Record):
    """The content of a prediction's `report.json`."""

    format: int = FORMAT
    kind: Literal["predict"] = "predict"
    task: str = "classify"
    metrics: dict[str, float] = Field(default_factory=dict)  # none without labels
    samples: int
    clean: int | None  # images classified correctly; None without labels
    unanswered: int  # images whose output was not finite
    classes: list[AnswerTally]  # by ascending label
    detection: Detection | None = None  # without labels, the detector's own boxes stand in
    seconds: float
    warnings: list[Finding]
    model: ModelFacts
    data: DataFacts
    settings: PredictSettings
    command: str | None  # repeats the run; None where the model or data were Python objects
    versions: dict[str, str]
    created: str  # ISO 8601, UTC


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """A line of a prediction's `samples.csv`: one image."""

    index: int
    image: str = ""  # the file, relative to the data
    label: int | None = None
    label_name: str = ""
    prediction: int | None = None  # None if the output was not finite
    prediction_name: str = ""
    confidence: float | None = None  # the softmax of the scores, at the prediction

    @property
    def is_right(self) -> bool:
        return self.label is not None and self.prediction == self.label


class Drawn(Record):
    """An image with a detector's boxes on it, as base64 PNG."""

    index: int
    image: str
    picture: str
