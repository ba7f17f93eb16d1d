"""A patch run's settings, checked before any work."""

import math
from collections.abc import Mapping
from typing import Any, get_args

from sparring.commands.audit.settings import validated
from sparring.commands.values import Numbers, numbers
from sparring.core.errors import InputError, flag_of, require, require_counts
from sparring.patches.record import PatchLoss, PatchSettings
from sparring.tasks.detection.goals import check_goal

_BUDGET, _MOST_AREAS = 4000, 16
_STEPS, _BATCHES = 1000, (2, 64)  # a batch grows once the budget allows this many steps
# Over the root of the steps: noise then carries a pixel equally far in a run of any length.
_RATE, _HIGHEST_RATE = 1.6, 0.3

_COUNTS = ("budget", "batch_size", "limit", "test_limit")
_AS_GIVEN = ("rotate", "scale", "tilt", "physical", "confidence", "learning_rate", "print_cm")
_OF_TRAINING = ("shape", "mask", "loss", "confidence", "budget", "learning_rate")


def checked_patch_settings(given: Mapping[str, Any], models: int) -> PatchSettings:
    """From the arguments of `sparring.patch`."""
    require_counts(**{flag_of(name): given[name] for name in (*_COUNTS, "checkpoint_every")})
    check_goal(given["goal"], given["target"], given["min_score"])
    fields = {
        name: given[name]
        for name in (*_COUNTS, *_AS_GIVEN, "false_alarms", "goal", "min_score", "seed")
    }
    fields |= {"area": _areas(given["area"]), "region": _region(given["region"])}
    if given["patch"] is None:
        fields |= _training(given, models)
    for name in () if given["patch"] is None else (*_OF_TRAINING, "checkpoint_every"):
        if given[name] is not None:
            raise InputError(f"{flag_of(name)} is for training, and --patch only scores. Drop it.")

    settings = validated(PatchSettings, fields | {"no_images": given["no_images"]})
    rate, confidence = settings.learning_rate, settings.confidence
    require(0 <= settings.rotate <= 180, "--rotate", settings.rotate, "degrees from 0 to 180")
    require(0 <= settings.tilt <= 75, "--tilt", settings.tilt, "degrees from 0 to 75")
    require(0 <= settings.scale < 1, "--scale", settings.scale, "a share below 1, such as 0.2")
    require(0.5 <= settings.print_cm <= 400, "--print-cm", settings.print_cm, "0.5 to 400")
    require(rate is None or 0 < rate < math.inf, "--learning-rate", rate, "a number above 0")
    sound = confidence is None or 0 <= confidence < math.inf
    require(sound, "--confidence", confidence, "a lead in the scores, 0 or more")
    share = settings.false_alarms
    require(share is None or 0 < share < 1, "--false-alarms", share, "a share, such as 0.05")
    return settings


def proportions(shape: str) -> tuple[float, float]:
    """The width and the height of a --shape that is not the disc."""
    try:
        width, height = map(float, ("1:1" if shape == "square" else shape).split(":"))
    except ValueError:
        width = height = 0
    sound = width > 0 and height > 0 and 1e-3 < width / height < 1e3
    require(sound, "--shape", shape, "disc, square or WIDTH:HEIGHT; or a picture with --mask")
    return width, height


def _training(given: Mapping[str, Any], models: int) -> dict[str, object]:
    if None not in (given["shape"], given["mask"]):
        raise InputError("--shape and --mask both give the patch's outline. Choose one.")
    shape = "disc" if given["shape"] is None else str(given["shape"]).lower()
    if shape != "disc":
        proportions(shape)
    usual = "ce" if given["confidence"] is None else "margin"
    loss = usual if given["loss"] is None else str(given["loss"]).lower()
    require(loss in get_args(PatchLoss), "--loss", loss, "ce, margin or own")
    if given["confidence"] is not None and loss != "margin":
        raise InputError("--confidence is for --loss margin only. Drop it.")

    budget, rate = given["budget"] or _BUDGET, given["learning_rate"]
    images = budget // models
    batch = given["batch_size"] or max(
        1, min(max(images // _STEPS, _BATCHES[0]), _BATCHES[1], images)
    )
    require(batch <= images, "--budget", budget, f"{batch * models:,} or more, for one step")
    usual_rate = float(f"{min(_RATE / math.sqrt(images // batch), _HIGHEST_RATE):.2g}")
    return {
        "shape": shape if given["mask"] is None else "mask",
        "loss": loss,
        "budget": budget,
        "batch_size": batch,
        "learning_rate": usual_rate if rate is None else rate,
    }


def _areas(given: Numbers | None) -> list[float]:
    if given is None:
        raise InputError("Say what share of the image the patch covers, such as --area 0.1.")
    # To the digits that name a patch's file.
    areas = sorted({float(f"{area:g}") for area in numbers(given, "--area")})
    for area in areas:
        if not 0 < area <= 1:
            mend = f" For {area:g}%, write {area / 100:g}." if 1 < area <= 100 else ""
            raise InputError(f"--area is {area:g}, but it is a share above 0 and up to 1.{mend}")
    require(len(areas) <= _MOST_AREAS, "--area", given, f"at most {_MOST_AREAS} shares")
    return areas


def _region(given: Numbers | None) -> list[float] | None:
    if given is None:
        return None
    box = numbers(given, "--region")
    sound = len(box) == 4 and 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1
    require(sound, "--region", given, "LEFT,TOP,RIGHT,BOTTOM as shares, such as 0,0.5,1,1")
    return box
