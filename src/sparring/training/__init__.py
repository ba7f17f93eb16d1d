"""The one optimiser loop, and the recipes that it follows."""

from sparring.training.fitting import fit
from sparring.training.recipe import Recipe, Step

__all__ = ["Recipe", "Step", "fit"]
