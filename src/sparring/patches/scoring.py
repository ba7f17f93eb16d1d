"""Scoring a patch: one random placement on each image, beside random pixels in the same one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core import randomness
from sparring.core.stats import Stats
from sparring.patches.victims import CleanBatch, Victim
from sparring.tasks.task import measured
from sparring.threats import Patch, Placement

GRID = 5  # places along each side of the map


def scoring_keys(x: Tensor, seed: int) -> Tensor:
    return randomness.derive(randomness.keys_of(x, seed), "scoring")


@dataclass(frozen=True)
class Scored:
    """A row for each image. An answer is -1 where it is not counted, or the output not finite."""

    placement: Placement
    answer: Tensor
    control: Tensor  # the answer with random pixels in the patch's place
    stats: tuple[Stats, Stats]  # the task's: with the patch, and with the control
    detected: Tensor | None  # whether the patch raised the model's alarm, if it has one


def score(victim: Victim, threat: Patch, pixels: Tensor, clean: CleanBatch) -> Scored:
    x, counted, threat = clean.x, clean.counted, threat.over(clean.x, clean.goal.label)
    placement = threat.sample(clean.keys)
    noise = randomness.uniform(randomness.derive(clean.keys, "control"), pixels.shape)
    patched, noisy = (threat.apply(x, each, placement) for each in (pixels, noise))
    # Metrics take every image, even one that does not count. For classes the counts say it all.
    measures = victim.task.labels != "classes"
    rows = torch.ones_like(counted) if measures else counted
    answers, stats = torch.full((2, len(x)), -1, device=x.device), (Stats(), Stats())
    for version, images in enumerate((patched[rows], noisy[rows]) if rows.any() else ()):
        goal = clean.goal.select(rows).under(images)
        outputs = victim.outputs(images, goal)
        answers[version, rows] = goal.answers(outputs)
        for own in measured(victim.task, outputs, goal) if measures else ():
            stats[version].add(own)
    answer, control = answers.masked_fill(~counted, -1)
    detected = None if victim.alarm is None else victim.alarm.leads(patched) < 0
    return Scored(placement, answer, control, stats, detected)


def fooled_by_place(victim: Victim, threat: Patch, pixels: Tensor, clean: CleanBatch) -> Tensor:
    """GRID x GRID counts. Each image meets the patch at a random place within each cell."""
    x, keys = clean.x[clean.counted], clean.keys[clean.counted]
    goal, counts = clean.goal.select(clean.counted), torch.zeros(GRID**2, dtype=torch.int64)
    threat = threat.over(x, goal.label)
    for cell in range(GRID**2 if len(x) else 0):
        own = randomness.derive(keys, "cell", cell)
        at = (x.new_tensor([cell % GRID, cell // GRID]) + randomness.uniform(own, (2,))) / GRID
        patched = threat.apply(x, pixels, threat.sample(own, at))
        counts[cell] = int(goal.met_by(victim.answers(patched, goal)).sum())
    return counts.view(GRID, GRID)
