"""The checks that several options have."""

import math
from collections.abc import Callable
from typing import Any

from sparring.core.errors import InputError, require
from sparring.options.declaring import Check


def must(holds: Callable[[Any], object], wanted: str) -> Check:
    """`wanted` completes "Give ..."."""
    return lambda value, flag: require(holds(value), flag, value, wanted)


def degrees(most: int) -> Check:
    return must(lambda value: 0 <= value <= most, f"degrees from 0 to {most}")


def part(example: float) -> Check:
    return must(lambda value: 0 < value < 1, f"a share between 0 and 1, such as {example}")


count = must(lambda value: 0 < value < 1e15, "a whole number above 0")
above_zero = must(lambda value: 0 < value < math.inf, "a number above 0")
duration = must(lambda value: 0 < value < math.inf, "seconds above 0")
from_zero = must(lambda value: 0 <= value < math.inf, "a number, 0 or more")


def share(value: float, flag: str) -> None:
    if not 0 <= value <= 1:
        mend = f" For {value:g}%, write {value / 100:g}." if 1 < value <= 100 else ""
        raise InputError(f"{flag} is {value:g}, but it is a share from 0 to 1.{mend}")


def check_eps(eps: float, norm: str) -> None:
    if not 0 <= eps < math.inf:
        raise InputError(f"eps must be a finite number, 0 or more, not {eps}.")
    if norm == "linf" and eps > 1:
        raise InputError(
            f"A Linf eps of {eps:g} is larger than the whole pixel range, [0, 1]. "
            f"For {eps:g} levels of an 8-bit image, write {eps:g}/255."
        )
    if norm == "l0" and eps != int(eps):
        raise InputError(f"An L0 eps counts pixels: give a whole number, not {eps:g}.")
