"""A detector's answers: a row for each box, in the pixels of the stored image, and pictures."""

import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from sparring.attacks.oracle import Meter
from sparring.boxes.geometry import clipped
from sparring.core.batch import Batch
from sparring.core.files import write_atomically
from sparring.core.model import Model, device_of
from sparring.data import Images
from sparring.evaluation.detection.census import CLEAN, Census
from sparring.evaluation.detection.pictures import LONGEST_SIDE, drawn
from sparring.evaluation.detection.sights import Eyes
from sparring.parallel.ranks import Ranks
from sparring.report.detection_schema import Box, Detection
from sparring.report.gallery import as_base64
from sparring.report.names import EXAMPLES
from sparring.report.prediction_schema import Answer, Drawn, PredictSettings
from sparring.tasks.detection.decoding import Detections

_SHOWN = 12  # images in the page
_EDGES = ("left", "top", "right", "bottom")


@dataclass
class BoxAnswers:
    """An image's own row only says whether it has any box."""

    model: Model
    meter: Meter
    images: Images
    settings: PredictSettings
    pictures_folder: Path | None
    census: Census = field(default_factory=Census)
    boxes: list[Box] = field(default_factory=list)
    gallery: list[Drawn] = field(default_factory=list)

    names = ("no objects", "objects")

    def __post_init__(self) -> None:
        self.eyes = Eyes(self.model, self.meter, self.settings.min_score, attacks=False)
        self.oddities = self.eyes.survey.findings
        self._shown = () if self.settings.no_images else self.images.indices[:_SHOWN]

    def answers(self, batch: Batch) -> Iterator[Answer]:
        sights = self.eyes.look(batch.x.to(device_of(self.model)), batch.y)
        for index, image, sight in zip(batch.index, batch.names, sights, strict=True):
            self.census.add(CLEAN, index, sight)
            boxes = self._as_stored(index, sight.matching.shown)
            self.boxes += self._rows(index, image, boxes)
            self._draw(index, image, boxes)
            any_box = int(len(boxes.scores) > 0)
            yield Answer(
                index=index,
                image=image,
                prediction=any_box if sight.finite else None,
                prediction_name=self.names[any_box] if sight.finite else "",
                confidence=round(float(boxes.scores[0]), 7) if any_box else None,
            )

    def evidence(self, ranks: Ranks) -> dict[str, Any]:
        """The fields of the report that only a detector has, from every rank."""
        census, boxes, gallery = self.census.gathered(ranks), self.boxes, self.gallery
        if ranks.size > 1:
            mine = json.dumps([[asdict(b) for b in boxes], [each.model_dump() for each in gallery]])
            shares = [json.loads(text) for text in ranks.gather(mine)]
            boxes = [Box(**box) for theirs, _ in shares for box in theirs]
            gallery = [Drawn(**each) for _, theirs in shares for each in theirs]
        detection = census.summary(self.model, self.images.classes.names, self.eyes.min_score)
        return {
            "clean": None,
            "detection": detection if self.images.source.labelled else _unscored(detection),
            "boxes": sorted(boxes, key=lambda box: box.index),
            "gallery": sorted(gallery, key=lambda each: each.index),
            "examples_folder": self.pictures_folder,
        }

    def _as_stored(self, index: int, boxes: Detections) -> Detections:
        scale, shift = torch.tensor(self.images.to_stored(index)).view(2, 2).repeat(1, 2)
        edges = clipped(boxes.boxes * scale + shift, self.images.source.size(index))  # of padding
        return boxes._replace(boxes=edges, sigmas=boxes.sigmas * scale)

    def _rows(self, index: int, image: str, boxes: Detections) -> Iterator[Box]:
        for edges, sigmas, score, label, _ in zip(*(each.tolist() for each in boxes), strict=True):
            numbers: dict[str, Any] = {"score": round(score, 5)}
            for name, edge, sigma in zip(_EDGES, edges, sigmas, strict=True):
                numbers[name] = round(edge, 2)
                numbers[f"sigma_{name}"] = round(sigma, 3) if math.isfinite(sigma) else None
            name = self.images.classes.names[label]
            yield Box(index=index, image=image, label=label, name=name, **numbers)

    def _draw(self, index: int, image: str, boxes: Detections) -> None:
        if not (index in self._shown or self.pictures_folder):
            return
        stored, names = torch.tensor(self.images.source.read(index)), self.images.classes.names
        x = stored / 255 if stored.dtype == torch.uint8 else stored
        if index in self._shown:
            picture = as_base64(drawn(x, boxes, names).quantize())
            self.gallery.append(Drawn(index=index, image=image, picture=picture))
        if self.pictures_folder:
            file = io.BytesIO()
            drawn(x, boxes, names, max(LONGEST_SIDE, *x.shape[1:])).save(file, "JPEG", quality=92)
            stem = re.sub(r"[^\w-]+", "_", Path(image).stem)[:48]
            name = f"{index}-{stem}".rstrip("-")
            write_atomically(self.pictures_folder / EXAMPLES / f"{name}.jpg", file.getvalue())


def _unscored(detection: Detection) -> Detection:
    """Without labels its own boxes stand in, and against those it would score perfectly."""
    unknown = dict.fromkeys(("ap", "ap50", "ap75", "ap90", "covered"))
    clean = detection.clean.model_copy(update=unknown)
    classes = [each.model_copy(update={"ap50": [None]}) for each in detection.classes]
    return detection.model_copy(update={"clean": clean, "classes": classes})
