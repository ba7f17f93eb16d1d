"""From a run's settings to its recipe."""

import math
from collections.abc import Callable

from torch import nn

from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.options.training import TrainSettings
from sparring.threats import Ball, Patch, outlines
from sparring.training.recipe import Recipe
from sparring.training.recipes import RECIPES, Choices

RecipeLike = str | Callable[[nn.Module], Recipe]


def recipe_for(
    recipe: RecipeLike, model: Model, settings: TrainSettings, head: str | None
) -> Recipe:
    if isinstance(recipe, str):
        assert settings.learning_rate is not None
        choices = Choices(
            Ball(settings.norm, settings.eps),
            settings.learning_rate,
            settings.attack_steps or 1,
            settings.clean_share or 0.0,
            head,
            _disc(model, settings.area) if settings.area and settings.recipe == "patch" else None,
            settings.smooth or 0.0,
            settings.optimiser or "adamw",
            settings.fine_tuning,
        )
        return RECIPES[settings.recipe](model, choices)
    made = recipe(model)
    if not isinstance(made, Recipe):
        raise InputError(f"The recipe function returns a {type(made).__name__}. Return a Recipe.")
    trained = {weight for name in made.networks for weight in made.weights_of(name)}
    if trained.isdisjoint(model.parameters()):
        raise InputError(
            "The recipe does not train the model that it is given. Name it in networks."
        )
    return made


def _disc(model: Model, area: float) -> Patch:
    size = model.preprocessing.size
    mask = outlines.scaled(outlines.disc()[None], max(1.0, area * math.prod(size)))[0]
    return Patch(mask.to(device_of(model)), size, area)
