"""Scoring a patch: one random placement on each image, beside random pixels in the same one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core import randomness
from sparring.evaluation.victims import Victim, goal_for
from sparring.tasks.classification import Goal
from sparring.threats import Patch, Placement

GRID = 5  # places along each side of the map


@dataclass(frozen=True)
class Subjects:
    """A batch of clean test images, as one model sees them."""

    x: Tensor
    keys: Tensor
    goal: Goal
    prediction: Tensor
    counted: Tensor  # not of the target class or, with no target, classified correctly

    @classmethod
    def of(
        cls, victim: Victim, x: Tensor, y: Tensor | None, target: int | None, seed: int
    ) -> "Subjects":
        prediction = victim.answers(x)
        label = prediction.clamp_min(0) if y is None else y
        counted = prediction == label if target is None else label != target
        return cls(x, cls.keys_for(x, seed), goal_for(label, target), prediction, counted)

    @staticmethod
    def keys_for(x: Tensor, seed: int) -> Tensor:
        return randomness.derive(randomness.keys_of(x, seed), "scoring")


@dataclass(frozen=True)
class Scored:
    """A row for each image. An answer is -1 where it is not counted, or the output not finite."""

    placement: Placement
    patched: Tensor  # the images with the patch
    answer: Tensor
    control: Tensor  # the answer with random pixels in the patch's place
    detected: Tensor | None  # whether the patch raised the model's alarm, if it has one


def score(victim: Victim, threat: Patch, pixels: Tensor, subjects: Subjects) -> Scored:
    x, counted = subjects.x, subjects.counted
    placement = threat.sample(subjects.keys)
    noise = randomness.uniform(randomness.derive(subjects.keys, "control"), pixels.shape)
    patched, noisy = (threat.apply(x, each, placement) for each in (pixels, noise))
    answer, control = torch.full((2, len(x)), -1, device=x.device)
    answer[counted], control[counted] = (victim.answers(each[counted]) for each in (patched, noisy))
    detected = None if victim.alarm is None else victim.alarm.leads(patched) < 0
    return Scored(placement, patched, answer, control, detected)


def fooled_by_place(victim: Victim, threat: Patch, pixels: Tensor, subjects: Subjects) -> Tensor:
    """GRID x GRID counts. Each image meets the patch at a random place within each cell."""
    x, keys = subjects.x[subjects.counted], subjects.keys[subjects.counted]
    goal, counts = subjects.goal.select(subjects.counted), torch.zeros(GRID**2, dtype=torch.int64)
    for cell in range(GRID**2 if len(x) else 0):
        own = randomness.derive(keys, "cell", cell)
        at = (x.new_tensor([cell % GRID, cell // GRID]) + randomness.uniform(own, (2,))) / GRID
        patched = threat.apply(x, pixels, threat.sample(own, at))
        counts[cell] = int(goal.met_by(victim.answers(patched)).sum())
    return counts.view(GRID, GRID)
