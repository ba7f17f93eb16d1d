"""A universal patch as a recipe: the models are frozen, and only the patch's pixels are trained.

Each image's gradient is scaled to length 1 before the mean is taken, so that neither the scale of
a model's scores nor one steep image decides the step.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sparring.attacks.meter import Meter
from sparring.attacks.oracle import clean_each_step
from sparring.attacks.smoothing import Smoothing
from sparring.core import randomness
from sparring.core.pictures import resized
from sparring.core.rows import unit_length
from sparring.patches.course import Course, Moment
from sparring.tasks.goal import Goal
from sparring.threats import Patch, physical
from sparring.training.recipe import Recipe, Step

# From patched images, their goal and the share of the run that is behind, to a mean to lower.
Loss = Callable[[Tensor, Goal, float], Tensor]

_BETAS = (0.5, 0.99)
_SMOOTHNESS = 0.03  # the pull of a physical patch's roughness, beside one image's gradient


@dataclass(frozen=True)
class Evasion:
    """What a patch needs to get past the first model's alarm."""

    loss: Loss  # that the alarm measures
    detected: Callable[[Tensor], Tensor]
    fooled: Callable[[Tensor, Goal], Tensor]

    def rows(self, x: Tensor, goal: Goal, keys: Tensor) -> Tensor:
        """The images that spend their gradient on the alarm, and not on the answer.

        Each works at what it still lacks, and tosses a coin if it lacks both or neither. So no
        weight between the two losses has to be searched for (Bryniarski et al., arXiv 2106.15023).
        """
        detected, fooled = self.detected(x), self.fooled(x, goal)
        coin = randomness.uniform(randomness.derive(keys, "evade")) < 0.5
        return torch.where(detected == fooled, detected, coin)


class PatchPixels(nn.Module):
    """The patch's pixels. Adam moves them as they are, as a tanh would stall them at the walls."""

    def __init__(self, threat: Patch, channels: int) -> None:
        super().__init__()
        self.printable = threat.physical
        self.levels = nn.Parameter(threat.mask.new_full((channels, *threat.mask.shape), 0.5))

    def forward(self) -> Tensor:
        return physical.printable(self.levels) if self.printable else self.levels

    @torch.no_grad()
    def start_from(self, levels: Tensor | None) -> None:
        """Those of a patch of any size, or else grey."""
        if levels is None:
            self.levels.fill_(0.5)
        else:
            channels, height, width = self.levels.shape
            self.levels.copy_(resized(levels[None], (channels, height, width), antialias=True)[0])


def patch_recipe(
    sticker: PatchPixels,
    threat: Patch,
    losses: Sequence[Loss],
    goal_of: Callable[[Tensor, Tensor], Goal],
    learning_rate: float,
    course: Course,
    meter: Meter,
    evasion: Evasion | None = None,
) -> Recipe:
    """`losses` has one for each model, and `goal_of` is given the clean images and their labels."""
    slopes = [_Slope(loss, meter) for loss in losses]
    hiding = evasion and _Slope(evasion.loss, meter)

    def pull(step: Step) -> dict[str, Tensor]:
        # A feed gives a lone image twice, for the sake of a BatchNorm that is being trained.
        rows = slice(len(step.keys.unique()))
        x, pixels, now = step.x[rows], sticker(), course.at(step.done)
        copies = pixels.detach().expand(len(x), -1, -1, -1).requires_grad_()
        goal = goal_of(x, step.y[rows])
        placed = threat.over(x, goal.label)
        patched = placed.apply(x, copies, placed.sample(step.keys[rows]))
        value, direction = pixels.new_zeros(()), torch.zeros_like(pixels)
        for slope in slopes:
            if evasion and hiding and slope is slopes[0]:
                hides = evasion.rows(patched.detach(), goal, step.keys[rows])
                loss, gradient = pixels.new_zeros(()), torch.zeros_like(patched)
                for own, part in ((~hides, slope), (hides, hiding)):
                    if own.any():
                        mean, gradient[own] = part(patched[own], goal.select(own), now)
                        loss += mean * own.float().mean()
            else:
                loss, gradient = slope(patched, goal, now)
            if not patched.requires_grad:  # no object here for it to ride on
                continue
            (gradient,) = torch.autograd.grad(patched, copies, gradient, retain_graph=True)
            value += loss / len(slopes)
            direction += unit_length(gradient).mean(0) / len(slopes)
        moved = (pixels * direction).sum()
        if threat.physical:
            values = len(pixels) * threat.mask.sum()
            moved = moved + _SMOOTHNESS * values.sqrt() * physical.roughness(pixels, threat.mask)
        return {"patch": value + moved - moved.detach()}

    def stay_in_range(*_: object) -> None:
        sticker.levels.data.clamp_(0, 1)

    optimiser = torch.optim.Adam(sticker.parameters(), learning_rate, _BETAS)
    optimiser.register_step_post_hook(stay_in_range)
    return Recipe(
        networks={"patch": sticker},
        optimisers=optimiser,
        phases=[pull],
        schedule=lambda done: course.at(done).rate,
    )


class _Slope:
    """One model's loss and its gradient at the images, both finite, by a smoothed backward pass."""

    def __init__(self, loss: Loss, meter: Meter) -> None:
        self._loss, self._meter = loss, meter
        self._met_bad_gradient = False

    def __call__(self, x: Tensor, goal: Goal, now: Moment) -> tuple[Tensor, Tensor]:
        x = x.detach().requires_grad_()
        given = x.clone()  # a model may write into its input
        with Smoothing(now.softness, len(x)):
            loss = self._loss(given, goal, now.done)
        self._meter.forward += len(x)
        if not loss.requires_grad:
            return loss.nan_to_num(0, 0, 0), torch.zeros_like(x)
        if self._met_bad_gradient:
            clean_each_step(loss)
        (gradient,) = torch.autograd.grad(loss, x, materialize_grads=True)
        self._meter.backward += len(x)
        if not math.isfinite(gradient.sum()):
            if not self._met_bad_gradient:
                self._met_bad_gradient = True
                return self(x, goal, now)
            gradient = gradient.nan_to_num(0, 0, 0)
        return loss.detach().nan_to_num(0, 0, 0), gradient
