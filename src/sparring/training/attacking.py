"""The attack within a recipe, apart from the recipe, so that its steps can be taken anywhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparring.attacks import PGD
from sparring.attacks.driver import walk_on
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.attacks.stem import with_quick_stem
from sparring.core import randomness
from sparring.core.model import Model
from sparring.core.modes import in_mode
from sparring.tasks.classification import ClassGoal
from sparring.training.recipe import Recipe, Step


class Plan(NamedTuple):
    """How one batch is attacked."""

    attack: PGD
    centre: Tensor  # of the ball: the images, unless the attack moves something else
    as_images: Callable[[Tensor], Tensor] = lambda point: point
    relative: bool = False  # whether its objective needs the clean images' scores
    start: Callable[[], Tensor] | None = None  # in place of the attack's own


@dataclass(frozen=True, kw_only=True)
class AttackedStep(Step):
    """A step whose attack has been taken some of the way, or all of it."""

    taken: int
    point: Tensor
    memory: dict[str, Tensor]


@dataclass(frozen=True)
class Attacker:
    model: Model
    plan: Callable[[Step], Plan]

    def advanced(self, step: Step, until: int, clean: Tensor | None = None) -> AttackedStep:
        """With the attack's steps taken up to `until`. `clean` are the images' scores, if known."""
        attack, centre, as_images, relative, start = self.plan(step)
        until = min(until, attack.steps)
        rows = torch.arange(len(centre), device=centre.device)
        goal = self.model.task.training_goal(step.y)
        state = State(rows, centre, goal, randomness.derive(step.keys, "attack"), centre)
        if isinstance(step, AttackedStep):
            state = replace(state, point=step.point, memory=step.memory, step=step.taken)
        else:
            state = attack.init(state) if start is None else state.at(start())
        with evaluating(self.model) as oracle:
            if relative and state.step < until:
                reference = oracle.scores(step.x) if clean is None else clean
                state = replace(state, goal=ClassGoal(step.y, reference=reference))
            seen = Oracle(lambda point: oracle.model(as_images(point)))
            state = walk_on(attack, seen, state, until, judged=False)
        own: dict[str, Any] = {"taken": state.step, "point": state.point, "memory": state.memory}
        return AttackedStep(**vars(step) | own)

    def examples(self, step: Step, clean: Tensor | None = None) -> Tensor:
        plan = self.plan(step)
        if not (isinstance(step, AttackedStep) and step.taken == plan.attack.steps):
            step = self.advanced(step, plan.attack.steps, clean)
        if step.perturbation is not None:
            torch.sub(step.point, plan.centre, out=step.perturbation)
        return plan.as_images(step.point)


@dataclass(frozen=True, kw_only=True)
class AttackingRecipe(Recipe):
    """One that trains on its attacker's examples, and so can be pipelined."""

    attacker: Attacker


@contextmanager
def evaluating(model: Model) -> Iterator[Oracle]:
    """The model as it will be used: attacks move no BatchNorm statistics and meet no dropout."""
    with in_mode(model, False):
        yield Oracle(model if model._compiled_call_impl else with_quick_stem(model))
