"""The phrases that several reports share, for someone outside the field."""

from collections.abc import Sequence

from sparring.options.search import Norm
from sparring.report.schema import Cost, ModelFacts
from sparring.report.text import format_duration, format_eps

NORM_NAMES: dict[Norm, str] = {"linf": "Linf", "l2": "L2", "l1": "L1", "l0": "L0"}

# Codes of the warnings that say a run stopped before its effort was spent.
CUT_SHORT = frozenset({"time-limit", "attack-cut-short", "cut-short", "interrupted"})


def concluded(clause: str, subject: str, doubts: Sequence[str]) -> str:
    """A headline. Any doubt comes first, before any figure."""
    if doubts:
        return f"{subject} is incomplete ({'; '.join(doubts)}): {clause}."
    return f"{clause[0].upper()}{clause[1:]}."


def attack_name(eps: float | None, norm: Norm) -> str:
    return f"{NORM_NAMES[norm]} {format_eps(eps, norm)}" if eps else "No attack"


def everyday_name(count: int, imagenet_c: bool) -> str:
    return f"ImageNet-C's {count} corruptions" if imagenet_c else f"{count} basic corruptions"


def input_and_cost(model: ModelFacts, cost: Cost) -> list[str]:
    given = {"mean": model.mean, "std": model.std}
    scaling = ", ".join(f"{name} {values}" for name, values in given.items() if values)
    shape = " x ".join(map(str, (model.channels, *model.size)))
    return [
        f"Input: {shape} in [0, 1], {scaling or 'not normalised further'}",
        f"Cost: {cost.forward:,} forward and {cost.backward:,} backward passes "
        f"in {format_duration(cost.seconds)}"
        + f", and {cost.surrogate_forward:,} through the surrogate"
        * bool(cost.surrogate_forward),
    ]


def allowance(eps: float, norm: Norm) -> str:
    """Completes "an attacker may ..."."""
    size = format_eps(eps, norm)
    if norm == "linf":
        return f"change each pixel by up to {size}"
    if norm == "l0":
        return f"replace up to {size} {'pixel' if eps == 1 else 'pixels'}"
    return f"change each image by up to {size} in {NORM_NAMES[norm]} distance"


def explain_eps(eps: float, norm: Norm, *, channels: int, size: tuple[int, int]) -> str:
    """What a change of this size is, on an image of this shape."""
    shown, pixels = format_eps(eps, norm), size[0] * size[1]
    values = pixels * channels
    if norm == "linf":
        return (
            f"At {shown} (Linf), every pixel may grow lighter or darker by up to "
            f"{_share(eps)} of the way from black to white."
        )
    if norm == "l0":
        return (
            f"At {shown} (L0), that many of an image's {pixels:,} pixels may take any colour, "
            "and the rest stay as they are."
        )
    if norm == "l2":
        return (
            f"At {shown} (L2, the straight-line distance between two images), the change is as "
            f"large as moving every pixel {_share(eps / values**0.5)} of the way from black to "
            "white, or fewer pixels further."
        )
    return (
        f"At {shown} (L1), the changes to all {values:,} pixel values may add up to {shown}, "
        "where turning one value from black to white counts 1."
    )


def _share(share: float) -> str:
    return f"{float(f'{100 * min(share, 1.0):.2g}'):g}%"
