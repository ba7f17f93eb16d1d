from .fitting import fit as fit
from .recipe import Recipe as Recipe
from .recipe import Step as Step
