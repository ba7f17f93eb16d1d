"""`Task`: all that the rest of Sparring knows of the kind of problem that a model solves."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from sparring.core import randomness
from sparring.core.batch import Batch
from sparring.core.dense import Dense
from sparring.core.errors import InputError, flag_of
from sparring.core.outputs import find_tensor, sums_to_one
from sparring.core.stats import Stats
from sparring.options.shared import Aim
from sparring.tasks.goal import HARMED, Goal, MarginGoal
from sparring.tasks.presentation import Details

if TYPE_CHECKING:
    from sparring.core.model import Model
    from sparring.data import Images

_REFUSED_WITH = {"nms_iou": "min_score", "max_boxes": "min_score"}
_MAY_BE_0 = ("target", "nms_iou")

Columns = dict[str, Any]  # of one row in a table of the run folder
# From outputs to N x k numbers, on which the self-checks try the model's gradients.
Summary = Callable[[Tensor], Tensor]
_MIXTURES = 4
_LONGEST_SETTING = 8  # numbers of an array that a report spells out


class Task:
    """A task of your own: subclass it, write `margins`, and pass an instance as `task`.

    `stats` and `metrics` add figures to the report, and `loss` lets `sparring.train` train for it.
    Set `graded` where the amount of damage matters: every image is then attacked on all its aims at
    once, and the metrics are taken at its worst point. Otherwise they are taken at its example.
    """

    name = "custom"
    graded = False

    noun = "model of this task"  # for messages
    labels = "arrays"  # what a reader must supply: a kind in `data.labels.options`
    target: int | None = None
    # The options that mean nothing for it, and the recipes.
    refused: tuple[str, ...] = (
        *("target", "goal", "min_score", "certify", "smooth", "rotate", "shift", "save_pictures"),
        *("others", "loss", "confidence", "false_alarms", "locator", "resize", "new_head"),
        *("augment", "tolerance", "threshold"),
    )
    refused_recipes: tuple[str, ...] = ("trades", "certified", "noise", "locator")
    batch_size = 128  # in training
    augment: tuple[str, ...] | None = ()  # None to let the length of the training decide
    length = 1  # of a training from scratch on a small set, over the usual
    fewest_classes = 1
    has_gallery = False  # whether `among` sends the model every image of labelled data
    often_padded = False  # whether its models are as often trained on padded images as not

    def margins(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """N x aims, differentiable. An image is broken once any of its margins is above 0."""
        raise InputError(f"{type(self).__name__} needs a method `margins(outputs, labels)`.")

    def stats(self, outputs: Tensor, goal: Goal) -> Sequence[Mapping[str, float]]:
        """For each image, counts and sums that add up over images. The labels are `goal.label`."""
        return [{}] * len(outputs)

    def metrics(self, stats: Stats) -> Mapping[str, float]:
        """From the sums of `stats`, and the number of images under "images"."""
        return {}

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor | None:
        """N values that training lowers."""
        return None

    def outputs(self, returned: object) -> Tensor:
        """From what the model returns to one tensor, with a row for each image."""
        outputs = find_tensor(returned).float()
        return outputs.reshape(-1, 1) if outputs.ndim < 2 else outputs

    # The rest is what the built-in tasks differ in.

    @staticmethod
    def refused_but(*taken: str) -> tuple[str, ...]:
        return tuple(name for name in Task.refused if name not in taken)

    def among(self, batches: Iterable[Batch], outputs_of: Callable[[Tensor], Tensor]) -> Self:
        """For a task that judges an image against the rest of the data, which it may then read."""
        return self

    @property
    def starts_warm(self) -> bool:
        """Whether the pgd recipe keeps perturbations and takes Muon, unless told otherwise."""
        return not self.graded

    def of(self, model: "Model") -> "Task":
        """As this model holds it."""
        return self

    def read(self, returned: object, x: Tensor) -> Tensor:
        """The outputs, from what the model returns for these images."""
        return self.outputs(returned)

    def described(self) -> str | None:
        """Its name and settings, by which a resumed run knows it again."""
        classes = [each for each in reversed(type(self).__mro__) if each not in Task.__mro__]
        own = {
            name: setting
            for holder in (*classes, self)
            for name, value in vars(holder).items()
            if name != "name" and "__" not in name and (setting := _as_setting(value)) is not None
        }
        return f"{self.name} {own}" if own else self.name

    def aimed(self, aim: Aim) -> Self:
        """With these options of a run."""
        return self

    def confined(self, label: int) -> Self:
        """Where only the objects of this class count, and a patch rides on each."""
        raise InputError(f"--on is not for a {self.noun}. Drop it.")

    def goal(self, labels: Tensor | None, outputs: Tensor | None = None) -> Goal:
        """`outputs` are those with no attack. Training has none, and an audit may lack labels."""
        if labels is None:
            raise InputError(f"The {self.name} task needs labels. Give (x, y), or an .npz with y.")
        return MarginGoal(labels, function=self.margins)

    def training_goal(self, labels: Tensor) -> Goal:
        """For the few steps of a training's attack, which climb its `loss`."""
        return self.goal(labels)

    def summaries(self) -> Sequence[Summary]:
        """None where the outputs are class scores, which the self-checks can take as they are."""
        return [_mixtures]

    def chance(self) -> float | None:
        """The share of images that guessing gets right, where that means anything."""
        return None

    def named_answers(self, outputs: Tensor, goal: Goal) -> list[tuple[int, int]]:
        """For each labelled unit, its class and the class that it is taken for, if it has one."""
        return []

    def wins_by(self, answer: int | None) -> bool:
        """Whether this answer, if it is not the expected one, is what the attacker wants."""
        return True

    def answer_name(self, answer: int) -> str:
        return "harmed" if answer == HARMED else "unharmed"

    def mark_name(self, mark: int) -> str:
        return self.answer_name(mark)

    def clean_columns(self, outputs: Tensor, goal: Goal) -> list[Columns]:
        """What an audit's `samples.csv` says of each image with no attack."""
        return [
            {"label": label, "label_name": self.mark_name(label)}
            | {"prediction": prediction if prediction >= 0 else None}
            for label, prediction in zip(
                *(each.tolist() for each in goal.marks(outputs)), strict=True
            )
        ]

    def attacked_columns(self, outputs: Tensor, goal: Goal) -> list[Columns]:
        """And what it adds at each eps."""
        return [{}] * len(outputs)

    def predicted_columns(self, outputs: Tensor, goal: Goal, labelled: bool) -> list[Columns]:
        """What a prediction's `samples.csv` says."""
        rows = self.clean_columns(outputs, goal)
        for row in rows:
            mark = row["prediction"]
            row["prediction_name"] = "" if mark is None else self.mark_name(mark)
        return rows if labelled else [row | {"label": None, "label_name": ""} for row in rows]

    def predicted_units(self, output: Tensor, index: int, images: "Images") -> list[Columns]:
        """A row for each thing that is predicted within one image, as that image is stored."""
        return []

    def predicted_mask(self, output: Tensor, index: int, images: "Images") -> Image.Image | None:
        """The prediction, where that is itself a picture of the stored image's size."""
        return None

    def predicted_picture(
        self, output: Tensor, index: int, images: "Images", *, whole: bool
    ) -> Image.Image | None:
        """The stored image with its prediction drawn on it, at its `whole` size or a page's."""
        return None

    def picture(self, image: Tensor, output: Tensor, goal: Goal) -> str | None:
        """A base64 PNG of one image with its output, where that shows more than the image."""
        return None

    def as_shown(self, image: Tensor, goal: Goal) -> Tensor:
        """The part of an image that its picture has, in the picture's proportions."""
        return image

    def panels(self, clean: Tensor, attacked: Tensor, goal: Goal) -> dict[str, str]:
        """Further PNGs of one image's outputs, by their captions, to show in a row below it."""
        return {}

    def captions(self, output: Tensor, goal: Goal) -> tuple[str, str]:
        """For one attacked image, with a goal of one row: what it is, and what became of it."""
        expected, answer = int(goal.expected()), int(goal.answers(output[None]))
        return self.answer_name(expected), "nothing" if answer < 0 else self.answer_name(answer)

    def sections(
        self, clean: Stats, attacked: Sequence[Stats] | None, control: Sequence[Stats] = ()
    ) -> dict[str, Any]:
        """Fields of `report.json` that this task alone has. `attacked` is None in a prediction."""
        return {}

    def merit(self, stats: Stats) -> float | None:
        """The figure by which training keeps its best weights; None for the images that hold."""
        return None

    def calibrate(
        self,
        network: nn.Module,
        held_out: Iterable[tuple[Tensor, Goal]],
        summed: Callable[[Stats], Stats],
    ) -> None:
        """Adjust a trained network by its outputs on held-out images. `summed` adds over ranks."""

    def refuse_foreign(self, **given: object) -> None:
        """Of these options, those that are used must mean something for this task."""
        if given.get("ignore_index") and self.labels != "masks":
            raise InputError(f"--ignore-index is for masks, and not for a {self.noun}. Drop it.")
        for name, value in given.items():
            is_for_encoders = name == "recipe" and value == "fare" and self.labels != "identities"
            if is_for_encoders or (name == "recipe" and value in self.refused_recipes):
                mend = "Choose another, or another model."
                raise InputError(f"The {value} recipe is not for a {self.noun}. {mend}")
            unset: tuple[object, ...] = (None,) if name in _MAY_BE_0 else (None, False, (), [])
            if _REFUSED_WITH.get(name, name) in self.refused and value not in unset:
                other = ", or name another task with --task" * (name in ("tolerance", "threshold"))
                raise InputError(f"{flag_of(name)} is not for a {self.noun}. Drop it{other}.")


@dataclass(frozen=True)
class Trial:
    """What a model shows of its task, as it is loaded."""

    output: Tensor  # for two images: N x k, a map or a detector's candidates
    dense: Dense | None = None
    sigmoids: bool = False  # several outputs within [0, 1] that do not sum to 1
    has_classes: bool = False  # it names them, or Sparring built or trained it

    @property
    def is_flat(self) -> bool:
        return self.output.ndim == 2

    @property
    def softmax(self) -> bool:
        """Or its logarithm, along the second axis."""
        rows = self.output.movedim(1, -1).flatten(0, -2)
        return sums_to_one(rows) or sums_to_one(rows.float().exp())

    def described(self) -> str:
        shape = " x ".join(map(str, ("N", *self.output.shape[1:])))
        kind = "sigmoids, as a multi-label model does" if self.sigmoids else "values"
        return "boxes" if self.dense else f"{shape} {kind}"


class BuiltIn(Task):
    """A task that has a name on the command line, and that can be inferred."""

    returns: str  # completes "the model must return ..."
    scored = True  # whether its outputs are logits or probabilities
    implied = False  # whether stored files leave its name out, as they did before they had any

    @classmethod
    def fits(cls, trial: Trial) -> bool:
        """Whether it can read such outputs."""
        raise NotImplementedError

    @classmethod
    def is_shown(cls, trial: Trial) -> bool:
        """Whether outputs that fit speak for it, with no labels to go by."""
        return False

    @classmethod
    def class_count(cls, trial: Trial) -> int:
        return trial.output.shape[1]

    @classmethod
    def of(cls, model: "Model") -> Self:
        raise NotImplementedError

    def described(self) -> str | None:
        return None if self.implied else self.name

    def details(self, stats: Stats) -> Mapping[str, float]:
        """The figures on one version of the images that its `Presentation` needs."""
        return {}

    def facts(self) -> dict[str, Any]:
        """And what it needs of the task itself, such as names and thresholds."""
        return {}

    def sections(
        self, clean: Stats, attacked: Sequence[Stats] | None, control: Sequence[Stats] = ()
    ) -> dict[str, Any]:
        if self.implied:
            return {}
        details = Details(
            facts=self.facts(),
            clean=dict(self.details(clean)),
            attacked=[dict(self.details(each)) for each in attacked or ()],
            control=[dict(self.details(each)) for each in control],
        )
        return {"details": details}


def _mixtures(outputs: Tensor) -> Tensor:
    """A few sums of all the outputs, as any one of them may be constant."""
    flat = outputs.flatten(1)
    weights = randomness.normal(torch.arange(_MIXTURES, device=flat.device), flat.shape[1:])
    return F.pad(flat @ weights.T.to(flat) / flat.shape[1] ** 0.5, (0, 1))


def one_each(flag: str, values: Sequence[float], count: int) -> Tensor:
    if len(values) not in (1, count):
        raise InputError(
            f"{flag} has {len(values)} values, and the model {count:,} outputs. Give one for all, "
            "or one for each."
        )
    return torch.tensor(values, dtype=torch.float64).expand(count)


def _as_setting(value: object) -> object:
    """Plain values that are the same in every process; None for anything else, such as code."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        numbers = value.tolist()
        is_long = math.prod(value.shape) > _LONGEST_SETTING
        return hashlib.sha256(repr(numbers).encode()).hexdigest()[:16] if is_long else numbers
    if isinstance(value, Mapping):
        return {str(key): _as_setting(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_as_setting, value))
    return value if isinstance(value, str | Real) else None


def measured(task: Task, outputs: Tensor, goal: Goal) -> list[Stats]:
    """Each image's stats. One that is not finite would spoil a sum, and is counted instead."""
    found = task.stats(outputs, goal)
    if not isinstance(found, Sequence) or len(found) != len(outputs):
        raise InputError("A task's `stats` returns a list, with a dict of numbers for each image.")
    plain = [{k: v if isinstance(v, int) else float(v) for k, v in own.items()} for own in found]
    return [
        Stats(own if all(map(math.isfinite, own.values())) else {"unmeasured": 1}, images=1)
        for own in plain
    ]


def metrics_of(task: Task, stats: Stats) -> dict[str, float]:
    """None at all where an image could not be measured, as they would look too good."""
    if stats["unmeasured"] or not stats["images"]:
        return {}
    metrics = {name: float(value) for name, value in task.metrics(stats).items()}
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
