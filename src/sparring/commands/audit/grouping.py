"""An audit's figures for each value of a column, from the same stats that add up to the whole.

Each image's stats are added once more under each of its groups, within one of a few folds. A
metric's standard error comes from leaving out one fold at a time (the delete-a-group jackknife).
"""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from sparring.commands.audit.figures import CLASS
from sparring.commands.audit.record import Audit
from sparring.core.errors import InputError
from sparring.core.stats import Stats
from sparring.data import Images
from sparring.data.columns import column_of
from sparring.data.labels.parsing import natural_key
from sparring.report.intervals import FOLDS
from sparring.report.policy import Policy
from sparring.report.schema import Group, Row, Verdicts
from sparring.search.auditor import Audited
from sparring.search.tallies import verdicts_in, view
from sparring.tasks.presentation import Presentation
from sparring.tasks.task import Task, metrics_of

WHOLE = ("", "")
_BLANK = "(blank)"
_MOST_GROUPS = 1000  # of one column
_FEWEST_FOLDS = 8  # with images in them, for an error to mean anything

Key = tuple[str, str]  # a column and a value


def columns_for(given: Sequence[str], policy: Policy | None, *known: str) -> list[str]:
    """Those of --group-by, and those of the rules, unless the run has their figures anyway."""
    named = (rule.each for rule in (policy.rules if policy else ()))
    return [*given, *(each for each in named if each and each.casefold() not in known)]


class Grouping:
    """It knows every group of the data, and so also one that a sample or a run has missed."""

    def __init__(
        self, images: Images, given: Sequence[str], task: Presentation, target: int | None
    ) -> None:
        self._values: dict[str, list[str] | None] = {}  # by position; None for the images' classes
        self.keys: list[Key] = []
        for typed in given:
            if typed.casefold() == CLASS and task.has_classes:
                classes = (
                    images.classes.names[each] for each in images.labels_present() - {target}
                )
                name, values, present = CLASS, None, set(classes)
            else:
                name, cells = column_of(images.source, typed, "--group-by")
                name = typed if typed.lower() == name else name  # an .npz forgets its capitals
                values = [cell or _BLANK for cell in cells]
                present = {values[position] for position in images.source.positions}
            if values is not None and len(present) > _MOST_GROUPS:
                raise InputError(
                    f"'{name}' has {len(present):,} different values, and the limit is "
                    f"{_MOST_GROUPS:,} groups. Put them into bands, in another column."
                )
            if name.lower() not in map(str.lower, self._values):
                self._values[name] = values
                self.keys += [(name, value) for value in sorted(present, key=natural_key)]
        self.columns = list(self._values)
        own = [[each[at] for at in images.indices] for each in self._values.values() if each]
        self.sha256 = hashlib.sha256(json.dumps(own).encode()).hexdigest() if own else None

    def of(self, index: int, label_name: str | None) -> dict[str, str | None]:
        """An image's value in each column."""
        return {
            name: label_name if own is None else own[index] for name, own in self._values.items()
        }

    def marked(self, row: Row) -> Row:
        if not self.columns:
            return row
        text = json.dumps(self.of(row.index, row.label_name), ensure_ascii=False)
        return replace(row, groups=sys.intern(text))

    def counts(self, audited: Audited, levels: int) -> Stats:
        counts = Stats()
        folded = tuple(f"{view(name)}/" for name in ("clean", *range(levels)))
        for row, stats in zip(audited.rows[:: max(1, levels)], audited.stats, strict=True):
            fold = int(row.digest, 16) % FOLDS  # so that copies of an image stay together
            within = {name: count for name, count in stats.items() if name.startswith(folded)}
            counts.add(within, f"{scope_of(WHOLE)}/{fold}")
            for key in row.group_keys():
                counts.add(within, f"{scope_of(key)}/{fold}")
                counts.add(
                    {k: v for k, v in stats.items() if k not in within}, f"{scope_of(key)}/-"
                )
        return counts


def group_in(own: Stats, key: Key, whole: Audit, task: Task, **more: Any) -> Group:
    """From the counts of its `own` images. It has proofs if the `whole` audit could try them."""
    settings = whole.settings.replaced(certify=any(r.certified is not None for r in whole.results))
    fields, kept = verdicts_in(own, settings, task), set(Verdicts.model_fields)
    results = [Verdicts(**each.model_dump(include=kept)) for each in fields.pop("results")]
    return Group(column=key[0], value=key[1], results=results, **fields, **more)


class Folds:
    """The sums of `Grouping.counts`, taken apart."""

    def __init__(self, counts: Stats) -> None:
        self._stats: dict[str, dict[str, Stats]] = defaultdict(lambda: defaultdict(Stats))
        for name, count in counts.items():
            if name.startswith("group "):
                scope, fold, own = name.split("/", 2)
                self._stats[scope][fold][own] = count

    def total(self, key: Key) -> Stats:
        return reduce(Stats.add, self._stats[scope_of(key)].values(), Stats())

    def errors(self, key: Key, task: Task, name: str | int, images: int) -> dict[str, float]:
        """Each metric's standard error in one view; none unless the folds hold all its images."""
        every = (each.within(view(name)) for each in self._stats[scope_of(key)].values())
        folds = [each for each in every if each]
        if len(folds) < _FEWEST_FOLDS or sum(each["images"] for each in folds) != images:
            return {}
        whole = metrics_of(task, reduce(Stats.add, folds, Stats()))
        partial = [metrics_of(task, each) for each in _all_but_one(folds)]
        partial += [whole] * (FOLDS - len(folds))
        return {
            metric: float(np.std([each[metric] for each in partial]) * (FOLDS - 1) ** 0.5)
            for metric in whole
            if all(metric in each for each in partial)
        }


def _all_but_one(folds: Sequence[Stats]) -> Iterator[Stats]:
    total = reduce(Stats.add, folds, Stats())
    for fold in folds:
        yield Stats({name: left for name, count in total.items() if (left := count - fold[name])})


def scope_of(key: Key) -> str:
    return f"group {hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]}"
