"""A model that a patch is trained against or scored on."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.commands.inputs import ModelLike, open_model
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.pictures import resized
from sparring.data import Images
from sparring.nets import Shielded
from sparring.patches.alarm import Alarm
from sparring.patches.recipe import Evasion, Loss, margin_loss, models_own_loss, usual_loss
from sparring.search.diagnosis import diagnose
from sparring.tasks.goal import Goal
from sparring.tasks.task import Task


@dataclass(frozen=True)
class CleanBatch:
    """A batch of clean test images, as one model sees them."""

    x: Tensor
    keys: Tensor
    goal: Goal
    outputs: Tensor
    counted: Tensor  # see `Goal.open_to_patch`


class Victim:
    """It fits images of any size to its own. Use it within `borrowed(model)`."""

    def __init__(self, model: Model, task: Task, meter: Meter, *, labelled: bool) -> None:
        """`labelled` says whether the images that the patch is trained on are."""
        self.model, self.task, self._labelled = model, task, labelled
        self.diagnosis = diagnose(model, meter)
        self.alarm: Alarm | None = None  # which a patch must then get past as well

    def meet(self, images: Images) -> None:
        """Before any of these is patched, as a task may judge each against their whole source."""
        oracle, device = self.diagnosis.judge.oracle, device_of(self.model)
        batches = images.every(of_source=True)
        self.task = self.task.among(batches, lambda x: oracle.scores(self._fitted(x.to(device))))

    def clean_batch(self, x: Tensor, y: Tensor | None, keys: Tensor) -> CleanBatch:
        goal, outputs, _ = self.diagnosis.judge.clean(self.task, self._fitted(x), y)
        goal = replace(goal, unpatched=x)
        return CleanBatch(x, keys, goal, outputs, goal.open_to_patch(outputs))

    def goal(self, x: Tensor, y: Tensor) -> Goal:
        """For clean training images. The model is asked only where the goal needs its outputs."""
        needs_labels = not self._labelled and self.task.target is None
        if not (self.task.graded or needs_labels):
            return replace(self.task.goal(y), unpatched=x)
        return replace(self.task.goal(y if self._labelled else None, self.scores(x)), unpatched=x)

    def outputs(self, x: Tensor, goal: Goal) -> Tensor:
        """Those of the user's own model, on patched images."""
        return self.diagnosis.judge.outputs(self._fitted(x), goal.under(x))

    def answers(self, x: Tensor, goal: Goal) -> Tensor:
        """The verdict on each patched image; -1 where the output is not finite."""
        return goal.under(x).answers(self.outputs(x, goal)) if len(x) else x.new_empty(0).long()

    def scores(self, x: Tensor) -> Tensor:
        """Those of the quick copy, from before any final squashing. They are only a hint."""
        return self.diagnosis.queries.scores(self._fitted(x))

    def leads(self, x: Tensor, goal: Goal) -> Tensor:
        """Above 0 where the goal is met, and no alarm raised."""
        goal, scores = goal.under(x), self.scores(x)
        leads, met = goal.lead(scores), goal.met_by(goal.answers(scores))
        leads = torch.where(met, leads.clamp_min(1e-9), leads.clamp_max(0))
        return leads if self.alarm is None else torch.minimum(leads, self.alarm.leads(x))

    def loss(self, objective: str, confidence: float | None = None) -> Loss:
        """What a patch's training lowers."""
        if not self.diagnosis.routes:
            raise InputError(
                f"No gradient reaches the image through {self.model.name}, so no patch can be "
                "trained against it. Train one on a similar model, and score it here with --patch."
            )
        route = self.diagnosis.routes[0]
        if objective == "own":
            if route.name != "exact":
                raise InputError(
                    f"The gradient of {self.model.name} needs a repair, which --loss own "
                    "cannot have. Choose ce or margin."
                )
            loss = models_own_loss(self.diagnosis.copy)
        elif objective == "margin":
            loss = margin_loss(route.oracle.model, confidence)
        else:
            loss = usual_loss(route.oracle.model)
        return lambda x, goal, done: loss(self._fitted(x), goal.under(x.detach()), done)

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
            loss=lambda x, goal, done: alarm.errors(x, goal.aim).mean(),
            detected=lambda x: alarm.leads(x) < 0,
            fooled=lambda x, goal: goal.lead(self.scores(x)) > 0,
        )

    def _fitted(self, x: Tensor) -> Tensor:
        return resized(x, self.model.preprocessing.shape, antialias=True)


def shielded(model: Model, locator: ModelLike) -> tuple[Model, Model]:
    """The model behind the locator, and the locator."""
    finder = open_model(locator, device=str(device_of(model)))
    if finder.task.labels != "boxes":
        raise InputError(
            f"--locator {finder.name} finds no boxes. Make one with "
            "`sparring train detector DATA --recipe locator --area 0.1`."
        )
    own = model.original and model.replaced(network=model.original, original=None)
    whole = model.replaced(
        network=Shielded(model.replaced(original=None), finder),
        original=own and Shielded(own, finder),
        mean=None,
        std=None,
        probabilities=False,
    )
    return whole, finder
