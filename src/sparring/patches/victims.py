"""A model that a patch is trained against or scored on."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.attacks.stem import with_quick_stem
from sparring.commands.inputs import ModelLike, open_model
from sparring.core import randomness
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.pictures import resized
from sparring.data import Images
from sparring.nets import Shielded
from sparring.parallel.ranks import Ranks
from sparring.patches.alarm import Alarm, threshold_for
from sparring.patches.recipe import Evasion, Loss
from sparring.patches.record import AlarmFacts
from sparring.search.diagnosis import diagnose
from sparring.tasks.goal import Goal
from sparring.tasks.task import Task
from sparring.training.losses import own_loss

_ALARM_IMAGES, _CHUNK = 1000, 64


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
        self.model, self.task, self._meter, self._labelled = model, task, meter, labelled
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
            raise no_gradient(self.model)
        route = self.diagnosis.routes[0]
        if objective == "own" and route.name != "exact":
            raise InputError(
                f"The gradient of {self.model.name} needs a repair, which --loss own "
                "cannot have. Choose ce or margin."
            )

        def loss(x: Tensor, goal: Goal, done: float) -> Tensor:
            x, goal = self._fitted(x), goal.under(x.detach())
            if objective == "own":  # down towards the target or, with none, up from the label
                y, sign = (goal.label, -1) if goal.aim is None else (goal.aim, 1)
                own = with_quick_stem(lambda x: own_loss(self.diagnosis.copy, x, y, done))
                return sign * own(x)
            if objective == "margin":  # Carlini and Wagner's, against each image's own best rival
                enough = math.inf if confidence is None else confidence
                return -goal.margin(route.oracle.model(x)).clamp_max(enough).mean()
            return -goal.loss(route.oracle.model(x)).mean()

        return loss

    def set_alarm(self, images: Images, false_alarms: float, ranks: Ranks) -> AlarmFacts:
        """Its threshold comes from clean images that the model gets right, over all ranks."""
        indices = torch.tensor(images.indices)
        most = max(_ALARM_IMAGES, math.ceil(20 / false_alarms))
        mine = ranks.share(indices[randomness.derive(indices, "alarm").argsort()[:most]].tolist())
        unset, errors = Alarm(self.model, self._meter), list[float]()
        for start in range(0, len(mine), _CHUNK):
            batch = images.batch(mine[start : start + _CHUNK])
            x = batch.x.to(device_of(self.model))
            if batch.y is not None:
                y = batch.y.to(x.device)
                x = x[self.answers(x, self.task.goal(y)) == y]
            errors += filter(math.isfinite, unset.measured(x).tolist())
        errors = ranks.concatenated(errors)
        threshold = threshold_for(errors, false_alarms)
        self.alarm = replace(unset, threshold=threshold)
        raised = sum(error > threshold for error in errors)
        return AlarmFacts(threshold=threshold, samples=len(errors), false_alarms=raised)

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


def no_gradient(model: Model) -> InputError:
    return InputError(
        f"No gradient reaches the image through {model.name}, so no patch can be trained against "
        "it. Train one on a similar model, and score it here with --patch."
    )
