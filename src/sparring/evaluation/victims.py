"""A model that a patch is trained against or scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.oracle import Meter, Oracle
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.evaluation.alarm import Alarm
from sparring.evaluation.survey import Survey, survey
from sparring.nets import Shielded
from sparring.parallel.ranks import Ranks
from sparring.report.detection_schema import Detection
from sparring.report.gallery import thumbnail
from sparring.report.patch_schema import PatchRow, PatchSettings
from sparring.tasks.classification import Goal, predict
from sparring.training.patching import (
    Evasion,
    Loss,
    cross_entropy_loss,
    margin_loss,
    models_own_loss,
)


@dataclass(frozen=True)
class Subjects:
    """A batch of clean test images, as one model sees them."""

    x: Tensor
    keys: Tensor
    goal: Goal
    label: Tensor  # the answer that should be given
    prediction: Tensor
    counted: Tensor  # not of the target class or, with no target, answered correctly


class Shown(NamedTuple):
    picture: str  # base64 PNG
    label_name: str
    answer_name: str


class AnyVictim(Protocol):
    """What training and scoring a patch need of a model, whatever its task."""

    model: Model
    survey: Survey
    alarm: Alarm | None
    aim: int | None  # the answer that alone counts as success

    def __init__(
        self,
        model: Model,
        meter: Meter,
        settings: PatchSettings,
        target: int | None,
        names: Sequence[str],
    ) -> None: ...
    def name_of(self, answer: int) -> str: ...
    def goal(self, x: Tensor, y: Tensor) -> Goal: ...
    def subjects(self, x: Tensor, y: Tensor | None, keys: Tensor) -> Subjects: ...
    def answers(self, x: Tensor, goal: Goal) -> Tensor: ...
    def leads(self, x: Tensor, goal: Goal) -> Tensor: ...
    def loss(self, objective: str, confidence: float | None) -> Loss: ...
    def evasion(self) -> Evasion | None: ...
    def shown(self, x: Tensor, goal: Goal, row: PatchRow) -> Shown: ...
    def note(
        self, indices: Sequence[int], goal: Goal, area: float, patched: Tensor, noisy: Tensor
    ) -> None: ...
    def detection(self, areas: Sequence[float], ranks: Ranks) -> Detection | None: ...


class Victim:
    """A classifier. It fits images of any size to its own. Use it within `borrowed(model)`."""

    def __init__(
        self,
        model: Model,
        meter: Meter,
        settings: PatchSettings,
        target: int | None,
        names: Sequence[str],
    ) -> None:
        self.model, self.aim, self._names = model, target, names
        self.survey = survey(model, meter)
        self.alarm: Alarm | None = None  # which a patch must then get past as well

    def name_of(self, answer: int) -> str:
        return self._names[answer]

    def subjects(self, x: Tensor, y: Tensor | None, keys: Tensor) -> Subjects:
        prediction = self.answers(x)
        label = prediction.clamp_min(0) if y is None else y
        counted = prediction == label if self.aim is None else label != self.aim
        return Subjects(x, keys, self._goal_for(label), label, prediction, counted)

    def answers(self, x: Tensor, goal: Goal | None = None) -> Tensor:
        """The verdict of the user's own model; -1 where its output is not finite."""
        return self.survey.judge.classify(self._fitted(x))[1] if len(x) else x.new_empty(0).long()

    def scores(self, x: Tensor) -> Tensor:
        """Those of the quick copy, from before any final squashing. They are only a hint."""
        return self.survey.queries.scores(self._fitted(x))

    def leads(self, x: Tensor, goal: Goal) -> Tensor:
        """Above 0 where the goal is met, and no alarm raised."""
        leads = goal.lead(self.scores(x))
        return leads if self.alarm is None else torch.minimum(leads, self.alarm.leads(x))

    def loss(self, objective: str, confidence: float | None = None) -> Loss:
        """What a patch's training lowers."""
        if not self.survey.routes:
            raise InputError(
                f"No gradient reaches the image through {self.model.name}, so no patch can be "
                "trained against it. Train one on a similar model, and score it here with --patch."
            )
        route = self.survey.routes[0]
        if objective == "own":
            if route.name != "exact":
                raise InputError(
                    f"The gradient of {self.model.name} needs a repair, which --objective own "
                    "cannot have. Choose ce or margin."
                )
            unsquashed = self.survey.unsquashed
            copy = unsquashed.model if unsquashed else self.survey.queries.model
            assert isinstance(copy, Model)
            loss = models_own_loss(copy)
        elif objective == "margin":
            loss = margin_loss(route.oracle.model, confidence)
        else:
            loss = cross_entropy_loss(route.oracle.model)
        return lambda x, goal, done: loss(self._fitted(x), goal, done)

    def evasion(self) -> Evasion | None:
        if isinstance(shield := self.model.network, Shielded):
            return Evasion(
                loss=lambda x, goal, done: shield.located(x)[1].logsumexp(1).mean(),
                detected=lambda x: Oracle(lambda some: shield.located(some)[1]).scores(x)[:, 0] > 0,
                fooled=lambda x, goal: goal.lead(self.scores(x)) > 0,
            )
        if (alarm := self.alarm) is None:
            return None
        return Evasion(
            loss=lambda x, goal, done: alarm.errors(x, goal.rival).mean(),
            detected=lambda x: alarm.leads(x) < 0,
            fooled=lambda x, goal: goal.lead(self.scores(x)) > 0,
        )

    def goal(self, x: Tensor, y: Tensor) -> Goal:
        """For clean images. Where a label is needed and `y` is -1, the model's answer stands in."""
        if self.aim is None and bool((y < 0).any()):
            y = predict(self.scores(x)).clamp_min(0)
        return self._goal_for(y)

    def shown(self, x: Tensor, goal: Goal, row: PatchRow) -> Shown:
        answer = "nothing" if row.patched is None else self.name_of(row.patched)
        return Shown(thumbnail(x[0].cpu().numpy()), row.label_name, answer)

    def note(
        self, indices: Sequence[int], goal: Goal, area: float, patched: Tensor, noisy: Tensor
    ) -> None:
        """A classifier's rows say all that there is to say."""

    def detection(self, areas: Sequence[float], ranks: Ranks) -> None:
        return None

    def _goal_for(self, label: Tensor) -> Goal:
        return (
            Goal(label) if self.aim is None else Goal(label, torch.full_like(label, self.aim), True)
        )

    def _fitted(self, x: Tensor) -> Tensor:
        channels, size = self.model.preprocessing.channels, self.model.preprocessing.size
        if x.shape[1] != channels:
            x = x.mean(1, keepdim=True).expand(-1, channels, -1, -1)
        return x if x.shape[2:] == size else F.interpolate(x, size, mode="bilinear", antialias=True)
