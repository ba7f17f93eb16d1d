"""What a report holds beyond its counts of images, where the model is a detector."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sparring.options.shared import BoxGoalName
from sparring.report.record import Of, Per, Record

Share = Annotated[float, Field(ge=0, le=1)]
# COCO's sizes of object: the root of a box's area, in the pixels of the stored image.
SIZES = {"small": (0, 32), "medium": (32, 96), "large": (96, math.inf)}
FALSE_SHOWN = 12  # boxes in a picture of an attack; more would hide it


class BoxScores(Record):
    """The detector on one version of the images. Counts are of its confident boxes."""

    ap: Share | None  # COCO's mean over IoUs from 0.5 to 0.95; None with no objects
    ap50: Share | None
    ap75: Share | None
    ap90: Share | None
    found: Annotated[int, Of("objects")]  # with a box of their class at an IoU of 0.5 or more
    false_boxes: int
    # Of the objects that are found with no attack:
    vanished: Annotated[int, Of("findable", besides=("relabelled", "moved"))] = 0
    relabelled: Annotated[int, Of("findable")] = 0
    moved: Annotated[int, Of("findable")] = 0
    # The rest are None for a detector without variances.
    covered: Annotated[int | None, Of("edges")] = None  # found edges within their 90% intervals
    sigma_rose: Annotated[int | None, Of("findable")] = None  # whose candidate is now less sure
    sigma_ratio: float | None = None  # the geometric mean of that candidate's sigma over its old

    @property
    def edges(self) -> int:
        return 4 * self.found


class ObjectGroup(Record):
    name: str
    objects: int
    ap50: Annotated[list[Share | None], Per("levels", more=1)]  # clean, and under each attack
    ap: Annotated[list[Share | None] | None, Per("levels", more=1)] = None


class ObjectClass(ObjectGroup):
    label: int


class Detection(Record):
    goal: BoxGoalName | None = None  # None where nothing was attacked
    min_score: float  # of a confident box
    nms_iou: float | None = None  # None for a detector with no NMS, and in earlier reports
    max_boxes: int = 100  # for an image
    objects: int  # labelled, and not marked to be ignored
    clean: BoxScores
    # For each eps, or each area; and for each area, with random pixels.
    attacked: Annotated[list[BoxScores], Per("levels")] = Field(default_factory=list)
    control: Annotated[list[BoxScores], Per("controls")] = Field(default_factory=list)
    classes: list[ObjectClass]
    sizes: list[ObjectGroup] = Field(default_factory=list)  # those of `SIZES` that have objects

    @property
    def findable(self) -> int:
        return self.clean.found

    def scores(self, level: int | None, is_control: bool) -> BoxScores:
        if level is None:
            return self.clean
        return (self.control if is_control else self.attacked)[level]


@dataclass(frozen=True, slots=True, kw_only=True)
class Box:
    """A line of `boxes.csv`, in the pixels of the image as it is stored."""

    index: int
    image: str
    label: int
    name: str
    score: float
    left: float
    top: float
    right: float
    bottom: float
    sigma_left: float | None
    sigma_top: float | None
    sigma_right: float | None
    sigma_bottom: float | None
