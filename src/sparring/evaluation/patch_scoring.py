"""Scoring a patch: one random placement on each image, beside random pixels in the same one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core import randomness
from sparring.evaluation.victims import AnyVictim, Subjects
from sparring.threats import Patch, Placement

GRID = 5  # places along each side of the map


def scoring_keys(x: Tensor, seed: int) -> Tensor:
    return randomness.derive(randomness.keys_of(x, seed), "scoring")


@dataclass(frozen=True)
class Scored:
    """A row for each image. An answer is -1 where it is not counted, or the output not finite."""

    placement: Placement
    patched: Tensor  # the images with the patch
    noisy: Tensor  # and with random pixels in its place
    answer: Tensor
    control: Tensor  # the answer with random pixels in the patch's place
    detected: Tensor | None  # whether the patch raised the model's alarm, if it has one


def score(victim: AnyVictim, threat: Patch, pixels: Tensor, subjects: Subjects) -> Scored:
    x, counted = subjects.x, subjects.counted
    placement = threat.sample(subjects.keys)
    noise = randomness.uniform(randomness.derive(subjects.keys, "control"), pixels.shape)
    patched, noisy = (threat.apply(x, each, placement) for each in (pixels, noise))
    answer, control = torch.full((2, len(x)), -1, device=x.device)
    goal = subjects.goal.select(counted)
    answer[counted] = victim.answers(patched[counted], goal)
    control[counted] = victim.answers(noisy[counted], goal)
    detected = None if victim.alarm is None else victim.alarm.leads(patched) < 0
    return Scored(placement, patched, noisy, answer, control, detected)


def fooled_by_place(victim: AnyVictim, threat: Patch, pixels: Tensor, subjects: Subjects) -> Tensor:
    """GRID x GRID counts. Each image meets the patch at a random place within each cell."""
    x, keys = subjects.x[subjects.counted], subjects.keys[subjects.counted]
    goal, counts = subjects.goal.select(subjects.counted), torch.zeros(GRID**2, dtype=torch.int64)
    for cell in range(GRID**2 if len(x) else 0):
        own = randomness.derive(keys, "cell", cell)
        at = (x.new_tensor([cell % GRID, cell // GRID]) + randomness.uniform(own, (2,))) / GRID
        patched = threat.apply(x, pixels, threat.sample(own, at))
        counts[cell] = int(goal.met_by(victim.answers(patched, goal)).sum())
    return counts.view(GRID, GRID)
