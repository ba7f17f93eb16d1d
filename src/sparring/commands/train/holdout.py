"""`--holdout-by`: dividing the images so that no patient or site is on two sides."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from sparring.commands.train.record import HoldoutFacts
from sparring.core.errors import InputError, Note
from sparring.data import Source
from sparring.data.columns import column_of
from sparring.report.gates import LEAK
from sparring.report.text import counted

_FLAG = "--holdout-by"
_TRAINING_KEEPS = (0.5, 0.25, 0.0)  # more than this share of each class: the first that can be met
_FEW = 5  # groups, below which a figure says little about any other
_ALL = None  # counted as a class that every image has

Tally = Counter[int | None]  # images, by class


class Groups:
    """The images at `positions` of the training data, by their value in a column."""

    def __init__(self, source: Source, positions: Sequence[int], given: str) -> None:
        self.column, values = column_of(source, given, _FLAG)
        self._values = values
        self.notes: list[Note] = []
        if blank := [position for position in positions if not values[position]]:
            raise InputError(
                f"'{self.column}' is blank for {counted(len(blank), 'image')}, such as "
                f"{source.describe(blank[0])}, so {_FLAG} cannot keep them with their group. Fill "
                "it in, or remove those images."
            )
        self._members: dict[str, list[int]] = {}
        self._tallies: dict[str, Tally] = {}
        for position in positions:
            name = values[position]
            self._members.setdefault(name, []).append(position)
            self._tallies.setdefault(name, Tally()).update([_ALL, *_classes(source, position)])
        self._cut: dict[str, list[str]] = {}  # the groups of each part that was cut

    def admit_validation(self, validation: Source, test: Source, is_named: bool) -> bool:
        """Whether these images may choose the weights. A named set that may not is refused."""
        names = self._names_in(validation)
        if not (shared := (names - {""}) & (self._members.keys() | self._names_in(test))):
            self._note_unknown("held-out", names)
            return True
        cause = f"{self._sharing(shared)} with the training or the test data"
        if is_named:
            raise InputError(f"--val-data {cause}. Name other images, or drop it.")
        message = f"The validation split {cause}, so training groups were held out in its place."
        self.notes.append(("validation-not-used", message))
        return False

    def admit_test(self, test: Source) -> None:
        self._note_unknown("test", names := self._names_in(test))
        if shared := names & self._members.keys():
            raise InputError(
                f"The test data {self._sharing(shared)} with the training data, such as "
                f"'{min(shared)[:40]}', so its figures would be too good. Name other images with "
                f"--test-data, or give all as one set for {_FLAG} to divide."
            )

    def cut(
        self, parts: Sequence[str], size: int, seed: int, seen: Iterable[int] = ()
    ) -> dict[str, list[int]]:
        """The positions of each part, with about `size` of them, and the rest as "training".

        Groups of which an earlier training has `seen` an image are trained on, if others are left.
        """
        names = sorted(self._members)
        names = [names[n] for n in np.random.default_rng(seed % 2**64).permutation(len(names))]
        if len(names) <= len(parts):
            raise InputError(
                f"'{self.column}' has {counted(len(names), 'value')}, and {_FLAG} needs "
                f"{len(parts) + 1} for the training, {' and '.join(parts)} images. Choose a finer "
                "column, raise any --limit, or name other images with --val-data and --test-data."
            )
        whole = self._tally(names)
        learnt = {self._values[position] for position in seen}
        unseen = [name for name in names if name not in learnt]
        offers = (unseen, unseen), (unseen, names), (names, names)  # for the first part, and others
        for (first, others), share in product(offers, _TRAINING_KEEPS):
            spare = Tally({key: count - int(share * count) - 1 for key, count in whole.items()})
            taken: set[str] = set()
            for later, part in zip(reversed(range(len(parts))), parts, strict=True):
                left = [
                    name for name in (first if part == parts[0] else others) if name not in taken
                ]
                self._cut[part] = self._chosen(left, max(1, size), spare, later * (first is others))
                spare.subtract(self._tally(self._cut[part]))
                taken.update(self._cut[part])
            if all(self._cut[part] for part in parts):
                self._cut["training"] = [name for name in names if name not in taken]
                self._note_gaps(parts, whole)
                self._note_learnt(learnt)
                return self._positions()
        raise InputError(
            f"Holding out whole values of '{self.column}' would leave a class with no training "
            "images. Choose a column that does not follow the classes, or name other images with "
            "--val-data and --test-data."
        )

    def facts(self) -> HoldoutFacts:
        return HoldoutFacts(
            column=self.column,
            groups={part: len(names) for part, names in self._cut.items()},
            sha256=hashlib.sha256(json.dumps(self._positions()).encode()).hexdigest(),
        )

    def _chosen(self, names: list[str], size: int, spare: Tally, later: int) -> list[str]:
        """Groups within what training can `spare`, which leave one for each `later` part."""
        chosen: dict[str, None] = {}
        taken = Tally()

        def is_spare(name: str, besides: Tally) -> bool:
            return all(besides[key] + n <= spare[key] for key, n in self._tallies[name].items())

        free = [name for name in names if is_spare(name, Tally())]
        for seeks_classes in (True, False):  # so that a rare class is there, if it can be
            for name in free:
                own = self._tallies[name]
                is_wanted = name not in chosen and (not seeks_classes or own.keys() - taken.keys())
                is_nearer = taken[_ALL] + own[_ALL] / 2 <= size and len(chosen) + later < len(free)
                if is_wanted and is_nearer and is_spare(name, taken):
                    chosen[name] = None
                    taken.update(own)
        large = [name for name in free if len(self._members[name]) > size]
        if taken[_ALL] < size / 2 and large:  # too many images are better than too few
            return [min(large, key=lambda name: len(self._members[name]))]
        return list(chosen)

    def _note_gaps(self, parts: Sequence[str], whole: Tally) -> None:
        for part in parts:
            names, own = self._cut[part], self._tally(self._cut[part])
            if len(names) < _FEW:
                message = (
                    f"The {part} images, {own[_ALL]:,} of {whole[_ALL]:,}, have only "
                    f"{counted(len(names), 'value')} of '{self.column}'. Figures for other values "
                    "may differ by more than the intervals show."
                )
                self.notes.append(("few-groups", message))
            if missing := len(whole) - len(own):
                message = (
                    f"The {part} images, divided by '{self.column}', lack {missing:,} of the "
                    f"{len(whole) - 1:,} classes, and say nothing about those."
                )
                self.notes.append(("classes-not-held-out", message))

    def _note_learnt(self, learnt: set[str]) -> None:
        if shared := learnt.intersection(self._cut.get("test", ())):
            message = (
                f"The test part {self._sharing(shared)} with the model's earlier training, so its "
                "figures are too good. Name other images with --test-data."
            )
            self.notes.append((LEAK, message))

    def _note_unknown(self, part: str, names: set[str]) -> None:
        if "" in names:
            message = (
                f"The {part} images do not all have a value of '{self.column}', so some may share "
                "one with the training images."
            )
            self.notes.append(("groups-not-checked", message))

    def _names_in(self, other: Source) -> set[str]:
        try:
            values = column_of(other, self.column, _FLAG)[1]
        except InputError:  # it lacks the column
            return {""}
        return {values[position] for position in other.positions}

    def _sharing(self, names: set[str]) -> str:
        return f"shares {counted(len(names), 'value')} of '{self.column}'"

    def _tally(self, names: Sequence[str]) -> Tally:
        total = Tally()
        for name in names:
            total.update(self._tallies[name])
        return total

    def _positions(self) -> dict[str, list[int]]:
        return {
            part: sorted(position for name in names for position in self._members[name])
            for part, names in self._cut.items()
        }


def _classes(source: Source, position: int) -> list[int]:
    """Those that the image shows. An identity is none, and masks would be dear to read."""
    if source.has_boxes:
        return sorted(set(source.boxes(position)[:, 4].astype(int).tolist()))
    if source.label_kind == "flags" and source.label_array:
        return list(map(int, np.flatnonzero(source.label_array(position) == 1)))
    has_class = source.labelled and source.label_kind == "classes"
    return [source.label_code(position)] if has_class else []
