"""A head: how a detector's raw output holds its boxes, and how its own library decodes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_exporting

from sparring.core.dense import RULED_OUT, fields_of, log_odds
from sparring.core.errors import InputError, first_line

Size = tuple[int, int]
Fields = dict[str, Any]

MOST_FINAL_BOXES = 300
SLACK = 1e-3  # by which a runtime's sigmoid may leave [0, 1]
# The score of Ultralytics' `predict`, and the least one of its `val`.
_YOLO = {"min_score": 0.25, "least_score": 0.001, "limit": 300, "fit": "letterbox"}
_YOLO |= {"exclusive": True, "clips_last": True}
RULES: dict[str, Fields] = {
    "yolov5": _YOLO | {"nms_iou": 0.45},
    "yolov8": _YOLO | {"nms_iou": 0.7},
    "end2end": _YOLO | {"distinct": True},
    "rtdetr": _YOLO | {"distinct": True, "fit": "stretch"},
}


class LayoutError(InputError):
    """The model ran, so images of another shape would not mend it."""


@dataclass(frozen=True)
class Head:
    decode: Callable[[Any, Size], Mapping[str, Any]]
    rules: Mapping[str, Any] = field(default_factory=dict)
    ranked: bool = False  # whether its candidates come by score, so that rounding reorders them
    final: bool = False  # whether they have been through NMS, which hides the rest

    def __call__(self, output: object, x: Tensor) -> Fields:
        fields = {**self.decode(output, (x.shape[2], x.shape[3])), **self.rules}
        # A gradient through the kept boxes alone would pass a failed attack off as robustness.
        return fields | {key: fields[key].detach() for key in ("boxes", "logits") if self.final}


class Decoded(nn.Module):
    """`network`, returning the dict of candidates."""

    def __init__(self, network: nn.Module, head: Head) -> None:
        super().__init__()
        self.network, self.head = network, head

    def forward(self, x: Tensor) -> Fields:
        return self.head(self.network(x), x)


def first_tensor(output: object) -> Tensor | None:
    """YOLO modules return their feature maps after it."""
    if isinstance(output, list | tuple) and output:
        output = output[0]
    return output.float() if isinstance(output, Tensor) else None


class BoxForm(NamedTuple):
    centred: bool  # a centre and a size, and not two corners
    relative: bool  # shares of the image, and not pixels

    def edges(self, rows: Tensor, size: Size) -> Tensor:
        boxes = rows[..., :4]
        if self.centred:
            middle, sides = boxes.chunk(2, -1)
            boxes = torch.cat([middle - sides / 2, middle + sides / 2], -1)
        return boxes * boxes.new_tensor([*size[::-1]] * 2) if self.relative else boxes


def from_rows(
    output: object, size: Size, *, form: BoxForm, objectness: bool, transposed: bool
) -> Fields:
    """Each candidate's box, perhaps its objectness, and its classes."""
    rows = first_tensor(output)
    assert rows is not None
    rows = rows.mT if transposed else rows
    scores = rows[..., 4:].clamp(0, 1)  # a runtime's sigmoid may overshoot
    scores = scores[..., :1] * scores[..., 1:] if objectness else scores
    return {"boxes": form.edges(rows, size), "scores": scores}


def from_picks(output: object, size: Size, *, form: BoxForm, classes: int) -> Fields:
    """Each candidate's box, score and class."""
    rows = first_tensor(output)
    assert rows is not None
    if not is_exporting() and (rows[..., 5] >= classes).any():
        raise LayoutError(
            f"The detector returns the class {int(rows[..., 5].max())}, but is known to have only "
            f"{classes}. List them all, from class 0, with --classes FILE."
        )
    if not is_exporting() and (rows[..., 4] > 1 + SLACK).any():
        raise LayoutError(
            f"The detector gives a box the score {float(rows[..., 4].max()):.3g}. Return scores "
            "from 0 to 1, and not percentages or logits."
        )
    odds = log_odds(rows[..., 4].clamp(0, 1))
    return {"boxes": form.edges(rows, size), "logits": one_class_each(odds, rows[..., 5], classes)}


def final_boxes(output: object) -> Sequence[Mapping[str, Tensor]] | None:
    """torchvision's form: a dict for each image. Under TorchScript, its losses come first."""
    if isinstance(output, tuple) and len(output) == 2 and output[0] == {}:
        output = output[1]
    if not (isinstance(output, list | tuple) and output):
        return None
    keys = {"boxes", "scores", "labels"}
    are_final = all(isinstance(each, Mapping) and keys <= each.keys() for each in output)
    return output if are_final else None


def from_final_boxes(output: object, size: Size, *, classes: int) -> Fields:
    tables = []
    for each in final_boxes(output) or ():
        boxes, scores, labels = (
            torch.as_tensor(each[key]).float() for key in ("boxes", "scores", "labels")
        )
        table = torch.column_stack([boxes.reshape(-1, 4), scores, labels])
        table = table[scores.argsort(descending=True, stable=True)]
        tables.append(F.pad(table, (0, 0, 0, MOST_FINAL_BOXES - len(table))))
    return from_picks(torch.stack(tables), size, form=BoxForm(False, False), classes=classes)


def one_class_each(odds: Tensor, labels: Tensor, classes: int) -> Tensor:
    """N x candidates x classes, with all but each candidate's own class ruled out."""
    own = labels[..., None].round() == torch.arange(classes, device=labels.device)
    return torch.where(own, odds[..., None], RULED_OUT)


def as_named(output: object, size: Size) -> Mapping[str, Any]:
    return fields_of(output) or {}


def by_the_user(function: Callable[[Any], Any], output: object, size: Size) -> Mapping[str, Any]:
    try:
        returned = function(output)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise InputError(
            f"The --decode function fails with {type(error).__name__}: {first_line(error, 160)}. "
            "It is given one argument: the model's tensor, or its tensors in order."
        ) from error
    if (fields := fields_of(returned)) is None:
        raise InputError(
            f"The --decode function returns a {type(returned).__name__}. Return a dict with "
            "'boxes', and 'scores' or 'logits'."
        )
    return fields
