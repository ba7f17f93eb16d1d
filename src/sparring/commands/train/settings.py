"""A training's settings, checked before any work."""

import math
import re
from collections.abc import Sequence
from typing import Any

from sparring.commands.audit.settings import checked_settings, validated
from sparring.commands.values import Numbers
from sparring.core.errors import InputError, flag_of, require
from sparring.training.choosing import CUSTOM, RecipeLike
from sparring.training.recipes import RECIPES
from sparring.training.record import TrainSettings

WITHOUT_EPS = ("natural", "patch", "locator")  # recipes for which an eps only sets the audit
_ATTACK_STEPS = 5
# The recipes that each option means something to.
_APPLIES_TO = {
    "area": ("patch", "locator"),
    "smooth": ("noise",),
    "attack_steps": ("pgd", "trades", "patch"),
    "clean_share": ("pgd", "fast", "generator", "patch", "certified", "noise"),
    "learning_rate": tuple(RECIPES),
}


def names(given: str | Sequence[str] | None) -> list[str]:
    parts = re.split(r"[,;]", given) if isinstance(given, str) else given or ()
    return [name for part in parts if (name := str(part).strip())]


def checked_train_settings(
    recipe: RecipeLike, eps: Numbers | None, norm: str, **given: Any
) -> TrainSettings:
    """`steps`, and whatever else follows from the data, are filled in later."""
    name = recipe.lower() if isinstance(recipe, str) else None
    require(name in RECIPES or callable(recipe), "--recipe", recipe, ", ".join(RECIPES))
    sigma, certify = given.setdefault("smooth", None), given.get("certify", False)
    threat = checked_settings(
        eps=0 if eps is None else eps, norm=norm, effort="standard", certify=certify
    )
    require(len(threat.eps) == 1, "--eps", eps, "one number")
    require(threat.norm in ("linf", "l2"), "--norm", norm, "linf or l2")
    if name in _APPLIES_TO["area"] and given["area"] is None:
        raise InputError(f"The {name} recipe needs the patch's size, such as --area 0.1.")
    if name == "noise":
        if not (sigma is not None or threat.eps[0]):
            raise InputError("The noise recipe needs the size of the noise, such as --smooth 0.25.")
        if threat.eps[0] and threat.norm != "l2":
            raise InputError("The noise recipe is for L2 distances. Add --norm l2, or drop --eps.")
        sigma = threat.eps[0] if sigma is None else sigma
        threat = checked_settings(eps=threat.eps, norm="l2", effort="standard", smooth=sigma)
        given["smooth"] = threat.smooth
    elif name not in (*WITHOUT_EPS, None) and not threat.eps[0]:
        raise InputError(f"The {name} recipe needs the size of the attack, such as --eps 8/255.")
    for option, recipes in _APPLIES_TO.items():
        if given[option] is not None and name not in recipes:
            raise InputError(f"{flag_of(option)} is for {', '.join(recipes)} only. Drop it.")
    if given["attack_steps"] is None and name in _APPLIES_TO["attack_steps"]:
        given["attack_steps"] = _ATTACK_STEPS

    given["certify"] = certify or name == "certified"
    name = name or getattr(recipe, "__name__", type(recipe).__name__) + CUSTOM
    fields = {"recipe": name, "eps": threat.eps[0], "norm": threat.norm, "steps": 0}
    settings = validated(TrainSettings, fields | given)
    share, rate = settings.clean_share, settings.learning_rate
    require(share is None or 0 <= share < 1, "--clean-share", share, "a share below 1, such as 0.3")
    require(rate is None or 0 < rate < math.inf, "--learning-rate", rate, "a number above 0")
    area = settings.area
    require(area is None or 0 < area < 1, "--area", area, "a share of the image, such as 0.1")
    return settings
