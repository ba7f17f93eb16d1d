"""Holding a run's figures against a policy. What is in doubt never helps a rule to pass.

A rule's `metric` is one of the task's, or a share of the images: `clean`, `robust`, `certified`,
`pose`, a patch's `success`, or `unbroken`, which is for a model that can only be queried.

- An inconclusive or unread image counts against a share, and keeps a task's metric from passing.
  Inconclusive ones count for `unbroken`, unless the attack was cut short or outputs were not
  finite.
- An image that the model was trained on counts against a share. Over 1% of them, nothing passes.
- Nothing passes if an image or a client was not reached, or if there are no labels and
  `--no-labels` was not given. A group with no image misses its rule, as does a patch whose search
  failed or has not converged.
- A metric that the attack does not push to its worst can have no rule with an `eps`: `macro_f1`,
  `cosine` with identities, and those of your own task unless it is graded. A floor on `f1` is held
  against `least_f1`, the F1 if every broken image lost all its labels.
- A share has Wilson's interval, and a metric a jackknife's over 20 folds. Metrics have none under a
  corruption or a patch, in a federation, or for a drop.
"""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sparring.core.errors import InputError
from sparring.options.checks import share
from sparring.report.drawing import Scale
from sparring.report.intervals import interval
from sparring.report.policy import Outcome, Policy, Rule, Verdict
from sparring.report.text import (
    capitalised,
    counted,
    format_eps,
    percent_of_area,
    percent_of_one,
    short_name,
)

# From a confidence, or None for the figure alone, and a multiple of the images that there are, to
# the least and the most that it may be. None where it has no interval.
Ends = Callable[[float | None, float], tuple[float, float] | None]

MEAN = "mean"  # over the corruptions and their strengths
_MOST_IMAGES = 10**9
_MENDS = {
    "each": "Name a column that the audit is grouped by, or class",
    "metric": "certified needs --certify, pose --rotate or --shift, and robust an --eps",
    "corruption": "Add --corruptions, or name another",
    "strength": "Drop it",
    "eps": "Add it to --eps, or change the rule",
    "area": "Add it to the --area of a patch, or change the rule",
}


@dataclass(frozen=True)
class Figure:
    """One number that a rule can select."""

    metrics: tuple[str | None, ...]  # its names
    title: str
    value: float | None
    ends: Ends
    images: int
    under: dict[str, Any] = field(default_factory=dict)  # values for the other keys of a rule
    scale: Scale = "share"
    is_drop: bool = False
    group: str | None = None
    obstacle: str = ""  # why no rule can pass on it, with the mend
    is_spared: bool = False  # whether it is no worst case, and has no bound: no rule may name it
    doubt: str = ""  # why its ends lie apart even with no confidence

    def text(self, value: float) -> str:
        if self.scale != "share":
            return f"{value:.4g}"
        return "-" * (value < 0) + percent_of_one(abs(value))


def share_ends(least: float, most: float, total: int) -> Ends:
    """For a count of images that lies between `least` and `most`."""

    def ends(confidence: float | None, growth: float) -> tuple[float, float] | None:
        if confidence is None:
            return least / total, most / total
        low, high = (interval(growth * n, growth * total, confidence) for n in (least, most))
        return low and high and (low[0], high[1])

    return ends


def refuse_unmeasured(policy: Policy, figures: Iterable[Figure]) -> None:
    """`figures` are those that the run will have. Their values do not matter."""
    figures = list(figures)
    for rule in policy.rules:
        try:
            chosen = _selected(rule, figures)
            for key in ("min", "max", "max_drop"):
                if (limit := getattr(rule, key)) is not None and chosen[0].scale != "free":
                    share(limit, f"Its {key}")
            for figure in (each for each in chosen if rule.confidence and each.value is not None):
                if figure.ends(rule.confidence, 1) is None:
                    raise InputError(f"There is no interval for {figure.title}. Drop confidence.")
        except InputError as error:
            raise InputError(f"'{short_name(rule.name)}' cannot be checked. {error}") from None


def judged(policy: Policy, figures: Iterable[Figure]) -> Verdict:
    figures = list(figures)
    outcomes = [_outcome(rule, figures) for rule in policy.rules]
    passed = all(each.passed for each in outcomes)
    return Verdict(passed=passed, name=policy.name, sha256=policy.sha256, rules=outcomes)


def _selected(rule: Rule, figures: Sequence[Figure]) -> list[Figure]:
    left = [each for each in figures if each.is_drop == (rule.max_drop is not None)]
    if not left:
        raise InputError("A max_drop needs a baseline. Give the rule to `sparring compare`.")
    for key, mend in _MENDS.items():
        wanted = getattr(rule, key)
        offered = [each.metrics if key == "metric" else [each.under.get(key)] for each in left]
        left = [
            each
            for each, values in zip(left, offered, strict=True)
            if any(_fits(key, wanted, value) for value in values)
        ]
        if not left:
            names = dict.fromkeys(_named(v) for values in offered for v in values if v is not None)
            has = f"It has {', '.join(list(names)[:24])}" if names else "It has none"
            raise InputError(f"The run has no {key} '{_named(wanted)}' for it. {has}. {mend}.")
    if rule.metric is None:
        return left
    # A figure that exists with no attack means that one, unless the rule names an attack.
    left = [each for each in left if {"eps", "area"}.isdisjoint(each.under)] or left
    if any(each.is_spared for each in left):
        raise InputError(
            f"The attack does not take {short_name(rule.metric)} to its worst. Set the limit on "
            "robust, or drop the rule's eps."
        )
    return left


def _fits(key: str, wanted: Any, value: Any) -> bool:
    if wanted is None:
        return value is None or key in ("eps", "area", "strength")
    if value is None:
        return False
    if not isinstance(wanted, str):
        return math.isclose(wanted, value, rel_tol=1e-6)
    if key == "corruption" and wanted.casefold() == "all":
        return bool(value != MEAN)
    return len({"".join(filter(str.isalnum, each.casefold())) for each in (wanted, value)}) == 1


def _named(value: Any) -> str:
    return format_eps(value, "linf") if isinstance(value, float) else short_name(str(value))


class _Finding(NamedTuple):
    """In the order from the worst up."""

    passed: bool
    gravity: int  # 0: it cannot pass; 1: the figure misses; 2: only its interval does
    room: float
    fields: dict[str, Any]


def _outcome(rule: Rule, figures: Sequence[Figure]) -> Outcome:
    try:
        found = [_finding(rule, each) for each in _selected(rule, figures)]
    except InputError:  # as when the time ran out
        message = "Its figure was not measured. See the run's warnings."
        return Outcome(**dict(rule), passed=False, value=None, message=message)
    worst, missed = min(found, key=lambda each: each[:3]), sum(not each.passed for each in found)
    if len(found) > 1:
        verb = f"{missed:,} of" if missed else "The worst of"
        worst.fields["message"] += f" {verb} {len(found):,} figures{' missed' * bool(missed)}."
    return Outcome(**dict(rule), passed=worst.passed, **worst.fields)


def _finding(rule: Rule, figure: Figure) -> _Finding:
    least = -math.inf if rule.min is None else rule.min
    most = next((each for each in (rule.max, rule.max_drop) if each is not None), math.inf)
    title, value = capitalised(figure.title), figure.value
    fields: dict[str, Any] = {"value": value, "group": figure.group}

    def room(ends: tuple[float, float]) -> float:
        return min(ends[0] - least, most - ends[1])

    def finding(gravity: int, room: float, words: str) -> _Finding:
        message = {"message": f"{title} {words}."}
        return _Finding(bool(gravity) and room >= 0, gravity, room, fields | message)

    if value is None or not figure.images or (plain := figure.ends(None, 1)) is None:
        why = "was not measured. See the run's warnings" if figure.images else "has no images"
        return finding(0, -math.inf, why)
    ends = figure.ends(rule.confidence, 1) or (plain if room(plain) < 0 else None)
    if figure.obstacle or ends is None:
        why = figure.obstacle or "there are too few images for an interval. Audit more"
        return finding(0, room(plain), f"is {figure.text(value)}, but cannot pass, as {why}")

    def is_settled(images: int) -> bool:
        own = figure.ends(rule.confidence, images / figure.images) or ends
        return room(own) >= 0 or own[1] < least or own[0] > most

    is_floor = ends[0] - least <= most - ends[1]
    fields["bound"], limit = (ends[0], least) if is_floor else (ends[1], most)
    wanted = percent_of_area(limit) if figure.scale == "share" else f"{limit:g}"
    words, bound = f"is {figure.text(value)}", figure.text(fields["bound"])
    if rule.confidence and room(plain) >= 0:
        words += f", and its {100 * rule.confidence:g}% interval reaches {bound}"
    elif room(plain) < 0 <= room((value, value)):
        words += f", but as {figure.doubt} it may be {figure.text(plain[not is_floor])}"
    side = (("under", "at least"), ("over", "at most"))[not is_floor][room(ends) >= 0]
    words += f", which is {side} {wanted}"
    if rule.confidence and not is_settled(figure.images) and is_settled(_MOST_IMAGES):
        more = bisect.bisect(range(figure.images, _MOST_IMAGES), False, key=is_settled)
        fields["more_images"] = more
        words += f". At this rate, {counted(more, 'more image')} would settle it"
    return finding(1 if room(plain) < 0 else 2, room(ends), words)
