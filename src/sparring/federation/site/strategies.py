"""Ways for a client to make the model its own."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sparring.core.borrowing import deterministic_cudnn, kept_random_state
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.data.training_pool import Pool
from sparring.federation.settings import StrategySettings
from sparring.loading import trainable_copy, with_new_head
from sparring.threats import Ball
from sparring.training.feeding import Feed
from sparring.training.loop import Loop
from sparring.training.recipes import Choices, natural, pgd

# It trains the model in place on the client's (x, y), or returns another. The last is the context.
Strategy = Callable[[nn.Module, tuple[Tensor, Tensor], Any], nn.Module | None]

BUILT_IN = ("all", "head", "adversarial")
_ATTACK_STEPS = 5


def personalised(
    model: Model,
    strategy: str | Strategy,
    name: str,
    data: tuple[Pool, Sequence[int]],
    context: Any,
    settings: StrategySettings,
) -> Model:
    """From a fresh copy and fresh draws, so that no strategy can touch another."""
    own, (pool, positions) = trainable_copy(model), data
    seed = (settings.seed + zlib.crc32(ascii(name).encode())) % 2**32
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        kept_random_state(seed),
        deterministic_cudnn(),
    ):
        if isinstance(strategy, str):
            _fine_tune(own, strategy, Feed(pool, positions, settings.batch_size, seed), settings)
            return own
        x, y = (each.to(device_of(own)) for each in pool.take(torch.tensor(positions)))
        made = strategy(own, (x, y), context)
    if made is None or isinstance(made, Model):
        return made or own
    if not isinstance(made, nn.Module):
        raise InputError(f"It returns a {type(made).__name__}. Return a module, or None.")
    return own.replaced(network=made, mean=None, std=None, probabilities=False)


def head_of(model: Model) -> str:
    return with_new_head(trainable_copy(model), model.classes, 0)[1]


def _fine_tune(model: Model, name: str, feed: Feed, settings: StrategySettings) -> None:
    if name == "head":
        head = model.network.get_submodule(head_of(model))
        model.requires_grad_(False)
        head.requires_grad_(True)
    ball = Ball(settings.norm, settings.eps if name == "adversarial" else 0)
    choices = Choices(ball, settings.learning_rate, _ATTACK_STEPS)
    recipe = (pgd if name == "adversarial" else natural)(model, choices)
    feed.renumbered = True
    Loop(recipe=recipe, feed=feed, steps=settings.epochs * feed.steps_per_epoch).run()
