"""COCO's average precision, from faster-coco-eval.

It ranks the boxes of all images together, so it cannot be averaged over batches, ranks or clients.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.dense import DIFFICULT
from sparring.core.errors import import_extra
from sparring.tasks.detection.decoding import MOST_BOXES
from sparring.tasks.detection.matching import fit_to_difficult

Table = NDArray[np.float32]  # K x 6: the four edges, the class, then "ignored" or the score
_IOUS = np.linspace(0.5, 0.95, 10)
_STRICTNESS = {"ap50": 0, "ap75": 5, "ap90": 8}  # places among COCO's ten IoUs


class Precision(NamedTuple):
    """All None where there are no objects."""

    ap: float | None = None
    ap50: float | None = None
    ap75: float | None = None
    ap90: float | None = None
    ap50_by_class: dict[int, float] = {}  # noqa: RUF012 - never changed


def coco_library() -> ModuleType:
    return import_extra("faster_coco_eval", extra="detection", needed_for="A detector")


def average_precision(truths: Sequence[Table], detections: Sequence[Table]) -> Precision:
    """Crowds are as in pycocotools, and difficult objects as in the Pascal VOC kit."""
    classes = sorted({int(row[4]) for table in truths for row in table if not row[5]})
    if not classes:
        return Precision()
    plain = [table[table[:, 5] != DIFFICULT] for table in truths]
    if sum(map(len, plain)) == sum(map(len, truths)):
        curves = _precisions(truths, detections, classes, _IOUS)
    else:  # COCO has no such objects, so their boxes are taken out first, at each IoU
        fits = [
            fit_to_difficult(torch.tensor(own[:, :4]), torch.tensor(own[:, 4]), torch.tensor(truth))
            for own, truth in zip(detections, truths, strict=True)
        ]
        pairs = [(own, fit.numpy()) for own, fit in zip(detections, fits, strict=True)]
        curves = np.concatenate(
            [
                _precisions(plain, [own[fit < least] for own, fit in pairs], classes, least)
                for least in _IOUS[:, None]
            ]
        )
    at = {name: float(curves[place].mean()) for name, place in _STRICTNESS.items()}
    by_class = dict(zip(classes, curves[0].tolist(), strict=True))
    return Precision(float(curves.mean()), **at, ap50_by_class=by_class)


def _precisions(
    truths: Sequence[Table], detections: Sequence[Table], classes: Sequence[int], ious: NDArray[Any]
) -> NDArray[Any]:
    """The average precisions, IoUs x classes."""
    library = coco_library()
    sets = [
        library.COCO(_dataset(tables, classes, last), print_function=lambda *_: None)
        for tables, last in ((truths, "iscrowd"), (detections, "score"))
    ]
    scoring = library.COCOeval_faster(*sets, "bbox", print_function=lambda *_: None)
    scoring.params.areaRng, scoring.params.areaRngLbl = [[0, 1e20]], ["all"]
    scoring.params.maxDets, scoring.params.iouThrs = [MOST_BOXES], ious
    scoring.evaluate()
    scoring.accumulate()
    return np.asarray(scoring.eval["precision"][..., 0, 0].mean(1))


def _dataset(tables: Sequence[Table], classes: Sequence[int], last: str) -> dict[str, Any]:
    rows = ((image, row) for image, table in enumerate(tables) for row in table.tolist())
    annotations = [
        {
            "id": number,
            "image_id": image,
            "category_id": int(label),
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
            "iscrowd": 0,
        }
        | {last: value if last == "score" else int(value)}
        for number, (image, (left, top, right, bottom, label, value)) in enumerate(rows, 1)
        if int(label) in classes
    ]
    return {
        "images": [{"id": image} for image in range(len(tables))],
        "categories": [{"id": label, "name": str(label)} for label in classes],
        "annotations": annotations,
    }
