"""Which labelled objects a detector has found, and what became of those that it lost.

`truth` is one image's objects x 6, as in a `Batch`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sparring.boxes.geometry import area, iou, shared_area
from sparring.core.dense import CROWD, DIFFICULT
from sparring.tasks.detection.decoding import Detections

MATCH, NEARBY = 0.5, 0.1  # the IoU at which a box is an object's, and at which it is beside it
NINETY = 1.6449  # sigmas either way that hold 90% of a Gaussian


def counted(truth: Tensor) -> Tensor:
    """The objects that are neither padding nor marked to be ignored."""
    return (truth[..., 4] >= 0) & (truth[..., 5] == 0)


def fit_to_difficult(boxes: Tensor, labels: Tensor, truth: Tensor) -> Tensor:
    """Each box's IoU with the object of its class that it fits best, if that is difficult, or 0.

    The Pascal VOC kit leaves a box out where this is enough for a match.
    """
    if not len(truth):
        return boxes.new_zeros(len(boxes))
    fit, best = (iou(boxes[:, None], truth[:, :4]) * (labels[:, None] == truth[:, 4])).max(1)
    return fit * (truth[best, 5] == DIFFICULT)


class Matching(NamedTuple):
    shown: Detections  # the confident boxes
    box: Tensor  # for each object, its box among those; -1 for none
    false: Tensor  # for each box, whether it belongs to no object

    @property
    def found(self) -> Tensor:
        return self.box >= 0

    @property
    def false_boxes(self) -> Tensor:
        """K x 6, as objects are."""
        return self.shown.as_truth()[self.false]


def matched(detections: Detections, truth: Tensor, min_score: float) -> Matching:
    """As COCO does: each box in turn takes the free object of its class that it fits best."""
    shown = detections.above(min_score)
    alike = shown.labels[:, None] == truth[:, 4]
    left_out = fit_to_difficult(shown.boxes, shown.labels, truth) >= MATCH
    eligible = alike & counted(truth) & ~left_out[:, None]
    fit = (iou(shown.boxes[:, None], truth[:, :4]) * eligible).numpy()
    box, false = torch.full((len(truth),), -1), torch.ones(len(fit), dtype=torch.bool)
    for number, row in enumerate(fit if len(truth) else ()):
        if row[best := int(row.argmax())] >= MATCH:
            box[best], false[number], fit[:, best] = number, False, 0
    inside = shared_area(shown.boxes[:, None], truth[:, :4]) / area(shown.boxes)[:, None]
    excused = left_out | ((inside >= MATCH) & alike & (truth[:, 5] == CROWD)).any(1)
    return Matching(shown, box, false & ~excused)


class Harm(NamedTuple):
    """What an attack did. The first three are masks over the objects that had been found."""

    vanished: Tensor
    relabelled: Tensor  # a box of another class fits it
    moved: Tensor  # a box of its class lies beside it
    appeared: int  # more false boxes than before

    @property
    def lost(self) -> Tensor:
        return self.vanished | self.relabelled | self.moved

    def towards(self, goal: str) -> int:
        """How often the goal was met."""
        masks = {"vanish": self.vanished, "relabel": self.relabelled, "move": self.moved}
        return self.appeared if goal == "appear" else int(masks.get(goal, self.lost).sum())


def harm(
    found: Tensor, false_boxes: Tensor, after: Matching, truth: Tensor, target: int | None = None
) -> Harm:
    """`found` and `false_boxes` are from before the attack.

    With a `target`, only boxes of that class count as relabelled or as appeared.
    """
    shown, old = after.shown, false_boxes[false_boxes[:, 4] >= 0]
    aimed = after.false if target is None else after.false & (shown.labels == target)
    lost = found & ~after.found
    fit = iou(shown.boxes[:, None], truth[:, :4])
    alike = shown.labels[:, None] == truth[:, 4]
    # A false box that was there already is not the lost object's.
    same = (iou(shown.boxes[:, None], old[:, :4]) >= MATCH) & (shown.labels[:, None] == old[:, 4])
    new = ~same.any(1)
    relabelled = lost & ((fit >= MATCH) & ~alike & (aimed & new)[:, None]).any(0)
    beside = ((fit >= NEARBY) & alike & (after.false & new)[:, None]).any(0)
    moved = lost & ~relabelled & beside
    appeared = max(
        0, int(aimed.sum()) - (len(old) if target is None else int((old[:, 4] == target).sum()))
    )
    return Harm(lost & ~relabelled & ~moved, relabelled, moved, appeared)


def edge_errors(matching: Matching, truth: Tensor) -> Tensor:
    """How far each edge of each found object is from its label, in its own sigmas."""
    own = matching.box[matching.found]
    errors = matching.shown.boxes[own] - truth[matching.found, :4]
    return (errors.abs() / matching.shown.sigmas[own]).flatten()
