"""A policy: rules that are fixed before a run, and the verdict that its report stores."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from sparring.core.errors import InputError, require
from sparring.core.text import read_toml
from sparring.options.declaring import Options, closest
from sparring.options.values import one_number
from sparring.report.record import Record

_MOST_RULES = 1000
_TEXT = ("name", "metric", "corruption", "each")


class Rule(Record):
    """Limits on every figure that its other fields select."""

    name: str = ""  # for the report; by default, its other keys
    metric: str | None = None  # without it, `max_drop` covers all the leading figures
    min: float | None = None  # a floor; shares run from 0 to 1
    max: float | None = None  # a ceiling
    max_drop: float | None = None  # from compare's baseline; relative for an unbounded metric
    eps: float | None = None  # without it, a share holds at every eps, and a metric with no attack
    area: float | None = None  # the same for a patch
    corruption: str | None = None  # a name, "all" for each in turn, or "mean"
    strength: int | None = None  # of that corruption; without it, all five
    each: str | None = None  # it must hold in every group of this column, "class" or "client"
    confidence: float | None = None  # the worse end of this two-sided interval must meet the limit


class Outcome(Rule):
    """A rule, and the figure on which it fared worst."""

    passed: bool
    value: float | None  # None where it was not measured
    bound: float | None = None  # what was held against the limit: the value at its worst
    group: str | None = None
    more_images: int | None = None  # that would settle it, if the figure stayed as it is
    message: str


class Verdict(Record):
    passed: bool
    name: str  # of the file or the flag
    sha256: str  # of that file, or else of the rules
    rules: list[Outcome]
    is_late: bool = False  # whether it was first given to a run that had finished

    def check(self) -> None:
        if not self.rules or self.passed != all(rule.passed for rule in self.rules):
            raise ValueError("its verdict contradicts its rules")

    @property
    def missed(self) -> list[Outcome]:
        return [rule for rule in self.rules if not rule.passed]

    @property
    def word(self) -> str:
        return "Passed" if self.passed else "Failed"

    def in_words(self) -> str:
        """Follows the word, with the first rule that was missed."""
        count, named = len(self.rules), self.missed or self.rules
        if self.passed and count > 1:
            return f"all {count:,} rules"
        which = f"{len(named):,} of {count:,} rules" if count > 1 else "its rule"
        return f'{which}: "{named[0].name}"' + f" and {len(named) - 1:,} more" * (len(named) > 1)

    def policy(self) -> "Policy":
        rules = [Rule(**each.model_dump(include=set(Rule.model_fields))) for each in self.rules]
        return Policy(name=self.name, sha256=self.sha256, rules=rules)


class Policy(Record):
    name: str
    sha256: str
    rules: list[Rule]


def policy_in(options: Options) -> Policy | None:
    """That of `policy`, with a rule for `fail_under` or `fail_drop`."""
    given, flags = dict(options), []
    if (least := given.get("fail_under")) is not None:
        flags.append(Rule(name=f"--fail-under {least:g}", metric="robust", min=least))
    if (most := given.get("fail_drop")) is not None:
        flags.append(Rule(name=f"--fail-drop {most:g}", max_drop=most))
    if given.get("policy") is not None:
        policy = read_policy(given["policy"])
        return policy.model_copy(update={"rules": [*policy.rules, *flags]})
    return Policy(name=flags[0].name, sha256=_hash_of(flags), rules=flags) if flags else None


def read_policy(given: object) -> Policy:
    """From a TOML file, its content as a dict, or a list of rules."""
    if not isinstance(given, str | PathLike):
        rules = _rules(given if isinstance(given, Mapping) else {"rule": given}, "the policy")
        return Policy(name="the given rules", sha256=_hash_of(rules), rules=rules)
    path = Path(given).expanduser()
    rules = _rules(read_toml(path, "--policy"), str(path))
    return Policy(name=path.name, sha256=hashlib.sha256(path.read_bytes()).hexdigest(), rules=rules)


def _hash_of(rules: Sequence[Rule]) -> str:
    content = json.dumps([rule.model_dump(exclude_none=True) for rule in rules], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def _rules(content: Mapping[str, Any], source: str) -> list[Rule]:
    listed = content.get("rule")
    mend = "Begin each rule with a line [[rule]]."
    if stray := [key for key in content if key != "rule"]:
        raise InputError(f"There is '{str(stray[0])[:40]}' outside the rules of {source}. {mend}")
    if not (isinstance(listed, list | tuple) and 0 < len(listed) <= _MOST_RULES):
        raise InputError(f"There must be 1 to {_MOST_RULES:,} rules in {source}. {mend}")
    rules = []
    for number, fields in enumerate(listed, 1):
        try:
            require(isinstance(fields, Mapping), "It", fields, "a table with a metric and a limit")
            rules.append(_rule(fields))
        except InputError as error:
            raise InputError(f"Rule {number} of {source} cannot be used. {error}") from None
    return rules


def _rule(given: Mapping[str, Any]) -> Rule:
    fields: dict[str, Any] = {}
    for typed, value in given.items():
        key = str(typed).lower().replace("-", "_")
        if key not in Rule.model_fields or key in fields:
            close = key not in fields and closest(key, Rule.model_fields)
            mend = f"Did you mean '{close}'?" if close else "Give each of these at most once: "
            keys = "" if close else f"{', '.join(Rule.model_fields)}."
            raise InputError(f"It sets '{key[:40]}'. {mend}{keys}")
        if key in _TEXT:
            require(isinstance(value, str) and value.strip(), key, value, "a text in quotes")
        fields[key] = value.strip() if key in _TEXT else one_number(value, key)
    if "strength" in fields:
        is_sound = fields["strength"] in range(1, 6) and "corruption" in fields
        require(is_sound, "strength", given.get("strength"), "1 to 5, and name a corruption")
    rule = Rule(**{"name": ", ".join(f"{key} {value}" for key, value in given.items())} | fields)
    if (rule.min is None and rule.max is None) == (rule.max_drop is None):
        raise InputError("Give it a min, a max or both; or else a max_drop.")
    if rule.metric is None and rule.max_drop is None:
        raise InputError('Give it a metric, such as metric = "robust".')
    if rule.min is not None and rule.max is not None:
        require(rule.min <= rule.max, "min", rule.min, f"at most its max, {rule.max:g}")
    if rule.confidence is not None:
        require(0.5 <= rule.confidence < 1, "confidence", rule.confidence, "a share such as 0.95")
    return rule
