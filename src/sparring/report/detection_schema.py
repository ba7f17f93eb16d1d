"""What a report holds beyond its counts of images, where the model is a detector."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from sparring.report.record import Record

BoxGoalName = Literal["any", "vanish", "relabel", "move", "appear"]
Share = Annotated[float, Field(ge=0, le=1)]


class BoxScores(Record):
    """The detector on one version of the images. Counts are of its confident boxes."""

    ap: Share | None  # COCO's mean over IoUs from 0.5 to 0.95; None with no objects
    ap50: Share | None
    ap75: Share | None
    ap90: Share | None
    found: int  # objects with a box of their class at an IoU of 0.5 or more
    false_boxes: int
    # Of the objects that are found with no attack:
    vanished: int = 0
    relabelled: int = 0
    moved: int = 0
    # The rest are None for a detector without variances.
    covered: int | None = None  # edges of the found objects, four each, in their 90% intervals
    sigma_rose: int | None = None  # objects found with no attack whose candidate is now less sure
    sigma_ratio: float | None = None  # the geometric mean of that candidate's sigma over its old


class ObjectClass(Record):
    label: int
    name: str
    objects: int
    ap50: list[Share | None]  # with no attack, and then for each of `Detection.attacked`


class Detection(Record):
    goal: BoxGoalName | None = None  # None where nothing was attacked
    min_score: float  # of a confident box
    objects: int  # labelled, and not marked to be ignored
    clean: BoxScores
    attacked: list[BoxScores] = Field(default_factory=list)  # for each eps, or each area
    control: list[BoxScores] = Field(default_factory=list)  # for each area, with random pixels
    classes: list[ObjectClass]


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
