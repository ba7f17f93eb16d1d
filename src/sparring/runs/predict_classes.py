"""A classifier's answers: a class and a confidence for each image."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.attacks.oracle import Meter, Oracle
from sparring.core.batch import Batch
from sparring.core.model import Model, device_of
from sparring.data import Images
from sparring.evaluation.survey import survey
from sparring.parallel.ranks import Ranks
from sparring.report.prediction_schema import Answer, PredictSettings
from sparring.tasks.classification import predict


@dataclass
class ClassAnswers:
    model: Model
    meter: Meter
    images: Images
    settings: PredictSettings
    pictures_folder: Path | None

    def __post_init__(self) -> None:
        self.oddities = survey(self.model, self.meter, attacks=False).findings
        self.names = self.images.classes.names

    def answers(self, batch: Batch) -> Iterator[Answer]:
        scores = Oracle(self.model.judge, self.meter).scores(batch.x.to(device_of(self.model)))
        labels = [None] * len(batch) if batch.y is None else batch.y.tolist()
        predictions, confidences = predict(scores).tolist(), scores.softmax(1).amax(1).tolist()
        for index, image, label, prediction, confidence in zip(
            batch.index, batch.names, labels, predictions, confidences, strict=True
        ):
            is_finite = prediction >= 0
            yield Answer(
                index=index,
                image=image,
                label=label,
                label_name="" if label is None else self.names[label],
                prediction=prediction if is_finite else None,
                prediction_name=self.names[prediction] if is_finite else "",
                # Float32 has no more digits than these.
                confidence=round(confidence, 7) if is_finite else None,
            )

    def evidence(self, ranks: Ranks) -> dict[str, Any]:
        return {}
