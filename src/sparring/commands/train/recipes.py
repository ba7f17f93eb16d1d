"""Which options each recipe takes, and its defaults."""

from sparring.core.errors import InputError, flag_of, require
from sparring.options.search import SearchOptions, ThreatOptions
from sparring.options.training import CUSTOM, WITHOUT_EPS, HardeningOptions, TrainSettings
from sparring.training.options import check_augment
from sparring.training.recipes import RECIPES

_ATTACK_STEPS = 5
# The recipes that each option means something to.
_APPLIES_TO = {
    "area": ("patch", "locator"),
    "smooth": ("noise",),
    "attack_steps": ("pgd", "trades", "patch", "fare"),
    "clean_share": ("pgd", "fast", "generator", "patch", "certified", "noise", "fare"),
    "learning_rate": tuple(RECIPES),
    "optimiser": tuple(RECIPES),
}


def recipe_settings(options: HardeningOptions, recipe: object, augment: list[str]) -> TrainSettings:
    """With the recipe's own defaults. Its steps and batch size are 0 until the data is known."""
    name = recipe if isinstance(recipe, str) else None
    require(name in RECIPES or callable(recipe), "--recipe", recipe, ", ".join(RECIPES))
    check_augment(augment)
    eps, norm, sigma = options.eps, options.norm, options.smooth
    ThreatOptions.checked(eps=eps, norm=norm, certify=options.certify)
    if name in _APPLIES_TO["area"] and options.area is None:
        raise InputError(f"The {name} recipe needs the patch's size, such as --area 0.1.")
    if name == "noise":
        if not (sigma or eps):
            raise InputError("The noise recipe needs the size of the noise, such as --smooth 0.25.")
        if eps and norm != "l2":
            raise InputError("The noise recipe is for L2 distances. Add --norm l2, or drop --eps.")
        norm, sigma = "l2", SearchOptions.checked(smooth=sigma or eps).smooth
    elif name not in (*WITHOUT_EPS, None) and not eps:
        raise InputError(f"The {name} recipe needs the size of the attack, such as --eps 8/255.")
    for each, recipes in _APPLIES_TO.items():
        if getattr(options, each) is not None and name not in recipes:
            raise InputError(f"{flag_of(each)} is for {', '.join(recipes)} only. Drop it.")

    usual_steps = _ATTACK_STEPS if name in _APPLIES_TO["attack_steps"] else None
    return TrainSettings.of(
        options,
        recipe=name or getattr(recipe, "__name__", type(recipe).__name__) + CUSTOM,
        norm=norm,
        smooth=sigma,
        attack_steps=options.attack_steps or usual_steps,
        certify=options.certify or name == "certified",
        augment=augment,
        steps=0,
        batch_size=0,
    )
