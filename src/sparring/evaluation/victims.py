"""A model that a patch is trained against or scored on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.oracle import Meter
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.evaluation.alarm import Alarm
from sparring.evaluation.survey import survey
from sparring.tasks.classification import Goal, predict
from sparring.training.patching import (
    Evasion,
    Loss,
    cross_entropy_loss,
    margin_loss,
    models_own_loss,
)


class Victim:
    """Takes images of any size, and fits them to the model's. Use it within `borrowed(model)`."""

    def __init__(self, model: Model, meter: Meter) -> None:
        self.model = model
        self.survey = survey(model, meter)
        self.alarm: Alarm | None = None  # which a patch must then get past as well

    def answers(self, x: Tensor) -> Tensor:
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
        if (alarm := self.alarm) is None:
            return None
        return Evasion(
            loss=lambda x, goal, done: alarm.errors(x, goal.rival).mean(),
            detected=lambda x: alarm.leads(x) < 0,
            fooled=lambda x, goal: goal.lead(self.scores(x)) > 0,
        )

    def goal(self, x: Tensor, y: Tensor, target: int | None) -> Goal:
        """For clean images. Where a label is needed and `y` is -1, the model's answer stands in."""
        if target is None and bool((y < 0).any()):
            y = predict(self.scores(x)).clamp_min(0)
        return goal_for(y, target)

    def _fitted(self, x: Tensor) -> Tensor:
        channels, size = self.model.preprocessing.channels, self.model.preprocessing.size
        if x.shape[1] != channels:
            x = x.mean(1, keepdim=True).expand(-1, channels, -1, -1)
        return x if x.shape[2:] == size else F.interpolate(x, size, mode="bilinear", antialias=True)


def goal_for(label: Tensor, target: int | None) -> Goal:
    return Goal(label) if target is None else Goal(label, torch.full_like(label, target), True)
