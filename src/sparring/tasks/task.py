"""The kind of problem that a model solves, with all that other packages need to know of it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sparring.core.errors import InputError, SiteError, flag_of
from sparring.core.model import Model
from sparring.tasks.classification import Goal
from sparring.tasks.detection.goals import BoxGoal
from sparring.tasks.detection.precision import coco_library


@dataclass(frozen=True)
class Task:
    noun: str  # for messages
    boxes: bool  # whether its labels are boxes, or one class for each image
    goal: Callable[[Tensor], Goal]  # from labels, for the attacks of training
    attack_loss: str  # that those attacks climb
    batch_size: int  # in training
    augment: tuple[str, ...]  # for any length of training
    refused: tuple[str, ...]  # the settings that mean nothing for it
    refused_recipes: tuple[str, ...]
    fewest_classes: int
    prepare: Callable[[], object] = lambda: None  # refuses early, if an extra is missing
    not_federated: str | None = None  # why not, if it cannot be

    def refuse_foreign(self, **given: object) -> None:
        """Of these settings, those that are used must mean something for this task."""
        for name, value in given.items():
            if name == "recipe" and value in self.refused_recipes:
                mend = "Choose another, or another model."
                raise InputError(f"The {value} recipe is not for a {self.noun}. {mend}")
            if name in self.refused and value not in (None, False, (), []):
                raise InputError(f"{flag_of(name)} is not for a {self.noun}. Drop it.")

    def require_federated(self) -> None:
        if self.not_federated:
            raise SiteError(self.not_federated)  # which a site may pass on to its server


CLASSIFICATION = Task(
    "classifier",
    boxes=False,
    goal=Goal,
    attack_loss="ce",
    batch_size=128,
    augment=(),
    refused=("goal", "min_score", "save_pictures"),
    refused_recipes=("locator",),
    fewest_classes=2,
)
DETECTION = Task(
    "detector",
    boxes=True,
    goal=BoxGoal.against,
    attack_loss="margin",
    batch_size=8,
    augment=("flip", "light", "zoom"),
    refused=(
        *("minimal", "rotate", "shift", "corruptions", "certify", "smooth", "surrogate"),
        *("others", "loss", "confidence", "false_alarms", "locator", "resize"),
    ),
    refused_recipes=("trades", "certified", "noise"),
    fewest_classes=1,
    prepare=coco_library,
    not_federated=(
        "Detectors and data with boxes cannot be federated: clients send only counts, and AP "
        "cannot be added up from those. Use `sparring audit` or `sparring train` at each site."
    ),
)


def task_of(model: Model) -> Task:
    return task_with(boxes=model.dense is not None)


def task_with(*, boxes: bool) -> Task:
    return DETECTION if boxes else CLASSIFICATION
