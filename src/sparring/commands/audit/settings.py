"""An audit's settings: checked before any work."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from sparring.commands.values import Numbers, numbers
from sparring.core.errors import InputError, flag_of, require
from sparring.report.schema import AuditSettings, Effort, Norm, Record
from sparring.search.smoothed import with_smoothing_checked
from sparring.threats import Ball

_MOST_EPS = 64

Settings = TypeVar("Settings", bound=Record)


def validated(kind: type[Settings], fields: Mapping[str, object]) -> Settings:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{flag_of(str(problem['loc'][0]))}: {problem['msg']}.") from None


def checked_settings(*, eps: Numbers | None, norm: str, effort: str, **given: Any) -> AuditSettings:
    norm, effort = str(norm).lower(), str(effort).lower()
    require(norm in get_args(Norm), "--norm", norm, "linf, l2, l1 or l0")
    require(effort in get_args(Effort), "--effort", effort, "quick, standard or thorough")
    sizes = [] if eps is None else sorted(set(numbers(eps, "--eps")))
    settings = validated(AuditSettings, {"eps": sizes, "norm": norm, "effort": effort} | given)

    settings = with_smoothing_checked(settings)
    if settings.certify and norm not in ("linf", "l2"):
        raise InputError(f"--certify has no proofs for {norm}. Use --norm linf or l2, or drop it.")
    if settings.certify and not any(sizes):
        raise InputError("--certify needs the size of the change to rule out, such as --eps 2/255.")
    measures = (settings.minimal, settings.rotate, settings.shift, settings.corruptions)
    if eps is None and not (any(measures) or settings.smooth):
        raise InputError("Say how far an attacker may change an image, such as --eps 8/255.")
    if len(sizes) > _MOST_EPS:
        raise InputError(f"--eps has over {_MOST_EPS} values. For a whole curve, use --minimal.")
    for size in sizes:
        Ball(norm, size)
    if norm == "linf" and 1 in sizes:
        raise InputError(
            "A Linf eps of 1 turns any image into any other. For one level of an 8-bit image, "
            "write 1/255."
        )
    require(0 <= settings.rotate <= 180, "--rotate", settings.rotate, "degrees from 0 to 180")
    require(0 <= settings.shift < 1e5, "--shift", settings.shift, "a number of pixels, 0 or more")
    for name in ("limit", "batch_size", "time_limit"):
        value = getattr(settings, name)
        require(value is None or 0 < value < 1e15, flag_of(name), value, "a number above 0")
    return settings
