"""The optimiser loop."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from sparring.core import randomness
from sparring.core.borrowing import kept_random_state
from sparring.training.recipes import Recipe, Step

_RISE = 0.2  # the share of the run over which the learning rate rises, before it falls to 0


def train(
    recipe: Recipe,
    x: Tensor,
    y: Tensor,
    *,
    epochs: int,
    batch_size: int,
    seed: int = 0,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Follow the recipe over the images, in a new seeded order each epoch."""
    total, done = epochs * math.ceil(len(x) / batch_size), 0

    def rate(step: int) -> float:
        return min((step + 1) / (_RISE * total), (total - step) / ((1 - _RISE) * total), 1.0)

    schedules = [LambdaLR(trainee.optimiser, rate) for trainee in recipe.trainees.values()]
    for trainee in recipe.trainees.values():
        trainee.network.train()
    with kept_random_state(seed % 2**32):  # for dropout
        for epoch in range(epochs):
            keys = randomness.derive(torch.arange(len(x), device=x.device), seed, epoch)
            for rows in keys.argsort().split(batch_size):
                _take(recipe, Step(x[rows], y[rows], keys[rows], done / total))
                for schedule in schedules:
                    schedule.step()
                done += 1
                on_step(done, total)
    for trainee in recipe.trainees.values():
        trainee.network.eval()


def _take(recipe: Recipe, step: Step) -> None:
    for phase in recipe.phases:
        losses = phase(step)
        # Every gradient is taken before any step, and a loss reaches only its own network.
        for place, (name, loss) in enumerate(losses.items(), 1):
            network, optimiser = recipe.trainees[name]
            optimiser.zero_grad()
            weights = [weight for weight in network.parameters() if weight.requires_grad]
            loss.backward(inputs=weights, retain_graph=place < len(losses))
        for name in losses:
            recipe.trainees[name].optimiser.step()
