"""What an attack is after, in terms that say nothing of the task.

An aim is one way to lose an image: a rival class, an object to hide, a label to flip. Each has a
margin, which is above 0 once the aim is reached. Objectives are always maximised.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core.errors import InputError

# The answers of a model whose task has no classes to answer with.
NO_ANSWER, HARMED, UNHARMED = -1, 0, 1


@dataclass(frozen=True)
class Goal(ABC):
    """Each of its tensors has a row for each image, or for each run of an attack."""

    label: Tensor
    aim: Tensor | None = None  # N: the aim to climb towards; None for whichever is nearest
    unpatched: Tensor | None = None  # the images, where a patch is the threat
    frames: Tensor | None = None  # of the stored images, as in a `Batch`
    progress: float = 0.0  # the share of a climb on a count that is done, by which `loss` sharpens

    # Whether its one aim is a count of many small units, which the joint climb settles.
    is_count: ClassVar[bool] = False
    # Whether every aim gets a trial step, as a margin says little of how fast it can rise.
    scouts_all: ClassVar[bool] = False
    # A graded task's joint climbs, as shares of its steps. Each second one starts across the ball.
    climbs: ClassVar[tuple[float, ...]] = (1.0,)
    is_distance: ClassVar[bool] = False  # whether `loss` only grows with the outputs' move

    @property
    def is_ranked(self) -> bool:
        """Whether its `loss` already works on the units that are nearest to changing."""
        return False

    @abstractmethod
    def margins(self, outputs: Tensor) -> Tensor:
        """N x aims; -inf for an aim that is not in play."""

    def lead(self, outputs: Tensor) -> Tensor:
        """By how much the goal is reached: positive once the model is fooled."""
        return self.margins(outputs).amax(1)

    def margin(self, outputs: Tensor) -> Tensor:
        """The objective for one aim."""
        margins = self.margins(outputs)
        return margins.amax(1) if self.aim is None else margins.gather(1, self.aim[:, None])[:, 0]

    def loss(self, outputs: Tensor) -> Tensor:
        """The objective for all aims at once. One that is reached gains little more."""
        margins = self.margins(outputs)
        return F.logsigmoid(margins.masked_fill(margins == -math.inf, math.inf)).sum(1)

    def answers(self, outputs: Tensor) -> Tensor:
        """N whole numbers, on which every verdict rests."""
        lead = self.lead(outputs)
        unknown = lead.isnan() | ~outputs.flatten(1).isfinite().all(1)
        return torch.where(lead > 0, HARMED, UNHARMED).masked_fill(unknown, NO_ANSWER)

    def met_by(self, answers: Tensor) -> Tensor:
        return answers == HARMED

    def expected(self) -> Tensor:
        """The answers of a model that is not fooled."""
        return torch.full((len(self.label),), UNHARMED, device=self.label.device)

    def marks(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's label and prediction in `samples.csv`. It is right where they are equal."""
        return self.expected(), self.answers(outputs)

    def damage(self, outputs: Tensor) -> Tensor:
        """What makes one point worse than another, in a graded task."""
        return (self.margins(outputs) > 0).sum(1).float()

    def applies(self) -> Tensor:
        """False for an image that is left out, as it is what the attack would make of it."""
        return torch.ones(len(self.label), dtype=torch.bool, device=self.label.device)

    def open_to_patch(self, outputs: Tensor) -> Tensor:
        """Which images count when a patch is scored, given their outputs without it."""
        return self.answers(outputs) == self.expected()

    def under(self, patched: Tensor) -> Self:
        """Less any aims that the patch on these images reaches merely by covering something."""
        return self

    def linear(self) -> Self:
        """For proofs: with each margin a sum of the outputs, in their own units, and a constant."""
        return self

    def aimed(self, aim: Tensor | None) -> Self:
        return replace(self, aim=aim)

    def framed(self, frames: Tensor | None) -> Self:
        return replace(self, frames=None if frames is None else frames.to(self.label.device))

    def towards(self, answers: Tensor) -> Self:
        """Aimed so as to get these answers again, which an example has had."""
        return self

    def select(self, rows: Tensor | slice) -> Self:
        own = {name: each[rows] for name, each in vars(self).items() if isinstance(each, Tensor)}
        return replace(self, **cast(dict[str, Any], own))


@dataclass(frozen=True, kw_only=True)
class MarginGoal(Goal):
    """The goal of a task that supplies only its margins, from outputs and labels."""

    function: Callable[[Tensor, Tensor], Tensor]

    def margins(self, outputs: Tensor) -> Tensor:
        margins = self.function(outputs, self.label)
        is_float = isinstance(margins, Tensor) and margins.is_floating_point()
        if not is_float or margins.shape[:1] != outputs.shape[:1]:
            raise InputError(
                "A task's `margins` returns a tensor of floats with a row for each image, which "
                "are above 0 where the model is wrong. Do not compare them, or average over images."
            )
        return margins[:, None] if margins.ndim == 1 else margins.flatten(1)


Objective = Callable[[Tensor, Goal], Tensor]


def margin(outputs: Tensor, goal: Goal) -> Tensor:
    return goal.margin(outputs)


def loss(outputs: Tensor, goal: Goal) -> Tensor:
    return goal.loss(outputs)
