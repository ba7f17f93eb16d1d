"""Options as people type them, turned into values."""

import math
import re
from collections.abc import Iterable, Sequence
from numbers import Real

from sparring.core.errors import InputError, require

Numbers = float | str | Sequence[float | str]


def numbers(given: Numbers, flag: str) -> list[float]:
    """One or more numbers or fractions: 0.1, "8/255", "2/255,4/255", or a sequence of them."""
    if hasattr(given, "tolist"):  # an array, a tensor, or one of their scalars
        given = given.tolist()
    parts = re.split(r"[,;]", given) if isinstance(given, str) else given
    values = [_number(part, flag) for part in (parts if isinstance(parts, Iterable) else [parts])]
    if not values:
        raise InputError(f"{flag} is empty. Give a number, such as 0.1 or 8/255.")
    return values


def whole_numbers(given: Numbers, flag: str) -> list[int]:
    values = numbers(given, flag)
    require(all(value == int(value) for value in values), flag, given, "whole numbers")
    return list(map(int, values))


def ascending(given: Numbers, flag: str) -> list[float]:
    return sorted(set(numbers(given, flag)))


def one_number(given: Numbers, flag: str) -> float:
    first, *rest = ascending(given, flag)
    require(not rest, flag, given, "one number")
    return first


def _number(given: object, flag: str) -> float:
    try:
        if isinstance(given, bool) or not isinstance(given, str | Real):
            raise ValueError
        above, slash, below = str(given).partition("/")
        value = float(above) / float(below) if slash else float(above)
        if math.isfinite(value):
            return value
    except (ValueError, ZeroDivisionError):
        pass
    raise InputError(
        f"{flag} has {str(given)[:40]!r}, which is not a number. "
        "Write 0.1 or 8/255, with commas between several."
    )


def height_and_width(given: int | str | Sequence[int], flag: str) -> tuple[int, int]:
    """From 224, "224", "224x160" or (224, 160)."""
    listed = re.sub("[xX\N{MULTIPLICATION SIGN}]", ",", given) if isinstance(given, str) else given
    sides = numbers(listed, flag)
    if len(sides) > 2 or any(side < 1 or side != int(side) for side in sides):
        raise InputError(f"{flag} is {given}. Give one side, such as 224, or HEIGHTxWIDTH.")
    return int(sides[0]), int(sides[-1])


def seconds(given: float | str, flag: str) -> float:
    """From 90, "90", "90s", "15m" or "2h"."""
    if not isinstance(given, str):
        return given
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(s|m|min|h|)", given.strip().lower())
    if not match:
        raise InputError(f"{flag} is {given[:40]!r}. Give a time such as 90, 90s, 15m or 2h.")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)


def names(given: str | Sequence[str], flag: str = "") -> list[str]:
    """From "a,b" or a sequence."""
    parts = re.split(r"[,;]", given) if isinstance(given, str) else given
    require(isinstance(parts, Iterable), flag, given, "names, with commas between them")
    return [name for part in parts if (name := str(part).strip())]


def text(given: object, flag: str) -> str:
    """Python callers also give paths, devices and numbers."""
    return str(given)
