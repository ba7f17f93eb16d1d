"""How reports speak of multi-label models, regressions and encoders."""

import heapq
from collections.abc import Sequence
from itertools import compress
from typing import ClassVar

from sparring.report.schema import Row
from sparring.report.tables import Cell, Cells, Table
from sparring.report.text import counted, short_name
from sparring.tasks.presentation import DetailedPresentation, Details, Metric, View

_LABELS_SHOWN, _CASES_SHOWN = 20, 10


def _spelled(values: Sequence[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)


class FlagPresentation(DetailedPresentation):
    rule = (
        "An image passes if it has a label that is right, and is broken once an attack flips any "
        "of those."
    )
    metrics = (
        Metric("exact", "exact match", "share"),
        Metric("f1", "F1", "unit"),
        Metric("macro_f1", "macro F1", "unit"),
    )
    leading, hub_task = "exact", "image-classification"
    least: ClassVar = {"f1": "least_f1"}

    def spares(self, metric: str) -> bool:
        return metric != "exact"

    def columns(self, view: View) -> Cells:
        counts = self.details.at(view)
        ways = {"Labels lost": "lost/", "Labels gained": "gained/"} if view.size else {}
        return {
            title: f"{sum(n for name, n in counts.items() if name.startswith(way)):,.0f}"
            for title, way in ways.items()
        }

    def notes(self) -> Sequence[str]:
        return [
            "An exact match has every known label right. The search of an image ends at its first "
            "flip, so F1 and the counts of flips are no worst case."
        ]

    def by_class(self, views: Sequence[View]) -> Table:
        attacks = [view for view in views[1:] if not view.is_control]
        names, clean = self.facts["names"], self.details.clean

        def count(kind: str, label: int, counts: dict[str, float] = clean) -> int:
            return int(counts.get(f"{kind}/{label}", 0))

        def weight(label: int) -> tuple[int, int]:
            every = map(self.details.at, attacks)
            flips = sum(count("lost", label, own) + count("gained", label, own) for own in every)
            return flips, sum(count(kind, label) for kind in ("hit", "missed", "false"))

        used = [label for label in range(len(names)) if any(weight(label))]
        lead = "A label is lost when it is rightly on and goes off, and gained the other way."
        table = Table("Label", "Which labels flip" if attacks else "By label", lead * bool(attacks))
        if len(used) > _LABELS_SHOWN:
            table.notes = [f"These are {_LABELS_SHOWN} of {len(used)}. report.json has them all."]
        for label in heapq.nlargest(_LABELS_SHOWN, used, key=weight):
            hit, missed = count("hit", label), count("missed", label)
            cells = {"Found": f"{hit:,} of {hit + missed:,}", "False": f"{count('false', label):,}"}
            for view in attacks:
                lost, gained = (count(k, label, self.details.at(view)) for k in ("lost", "gained"))
                cells[view.title] = f"{lost:,} lost, {gained:,} gained"
            table.add(short_name(names[label], 80), cells)
        return table

    def question(self) -> str:
        return f"labels at a threshold of {_spelled(self.facts['thresholds'])}"

    def remark(self, view: View | None, broken: int) -> str:
        if not any(name.startswith("hit/") for name in self.details.clean):
            return "; it finds none of the labels, so an image that holds means little"
        if self.emptiness():
            return "; its answers hardly follow the labels, so an image that holds means little"
        return f"; a label that was right flips in {counted(broken, 'image')}" if view else ""


class ValuePresentation(DetailedPresentation):
    metrics = (
        Metric("mae", "MAE", higher_is_better=False),
        Metric("rmse", "RMSE", higher_is_better=False),
        Metric("within", "Values within tolerance", "share"),
    )
    leading = "mae"

    def __init__(self, labelled: bool, details: Details) -> None:
        super().__init__(labelled, details)
        self._tolerance = _spelled(self.facts["tolerance"])
        self.rule = f"An image passes while no value is off by more than {self._tolerance}."

    def notes(self) -> Sequence[str]:
        return ["MAE is the mean error and RMSE its root mean square, in the values' own units."]

    def by_class(self, views: Sequence[View]) -> Table:
        table = Table("Value", "The mean error of each value")
        for place in sorted(self.details.clean, key=int):
            errors = {view.title: self.details.at(view).get(place) for view in views}
            cells = {title: f"{each:.4g}" for title, each in errors.items() if each is not None}
            table.add(short_name(self.facts["names"][int(place)], 80), cells)
        return table

    def worst_cases(self, rows: Sequence[Row]) -> Table:
        table = Table("Image", "The worst cases", "By their largest error, at the largest eps.")
        eps = max((row.eps for row in rows), default=0)
        last = (row for row in rows if row.eps == eps and row.error is not None)
        for row in heapq.nlargest(_CASES_SHOWN, last, key=lambda row: abs(row.error or 0)):
            cells = {"Error": Cell(f"{row.error:+.4g}", "strong"), "Status": Cell(row.status)}
            table.add(short_name(row.image, 64) or f"Image {row.index}", cells)
        return table

    def question(self) -> str:
        return f"values within {self._tolerance}"

    def remark(self, view: View | None, broken: int) -> str:
        passes = f"; the attack takes {counted(broken, 'image')} past the tolerance"
        return f"{passes} of {self._tolerance}" if view else ""


class EmbeddingPresentation(DetailedPresentation):
    hub_task = "image-feature-extraction"
    noun = "encoder"
    metrics = (
        Metric("recall_at_1", "recall at 1", "share"),
        Metric("impersonated", "Taken for the target", "share", higher_is_better=False),
        Metric("cosine", "mean cosine", "free"),
    )

    def __init__(self, labelled: bool, details: Details) -> None:
        super().__init__(labelled, details)
        self.leading = "recall_at_1" if labelled else "cosine"
        self.rule = (
            "An image passes while its nearest clean neighbour in the whole data, itself aside, "
            "has its identity. With --target it is broken only once that is the target's."
            if labelled
            else f"An image passes while {self.question()}."
        )

    def spares(self, metric: str) -> bool:
        return self.labelled and metric == "cosine"

    def expected(self, is_targeted: bool) -> Sequence[Metric]:
        has = (self.labelled, self.labelled and is_targeted, True)
        return list(compress(self.metrics, has))

    def notes(self) -> Sequence[str]:
        alone = int(self.details.clean["alone"])
        lonely = f"Images that cannot pass, as no other has their identity: {alone:,}."
        return ["The cosine is between an image's embedding and its clean one."] + [lonely] * (
            alone > 0
        )

    def question(self) -> str:
        held = f"its cosine to its clean embedding is {self.facts['threshold']:g} or more"
        return "retrieval" if self.labelled else held

    def restriction(self, target_name: str | None) -> str:
        return "" if target_name is None else f' to pass for "{short_name(target_name)}"'

    def remark(self, view: View | None, broken: int) -> str:
        if view is None or (self.labelled and "impersonated" not in view.metrics):
            return ""
        return f"; the attack succeeds on {counted(broken, 'image')}"
