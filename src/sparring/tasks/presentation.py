"""How reports speak of a task. It needs no torch, so that a stored report can be shown anywhere."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any, ClassVar, NamedTuple

from sparring.report.charts import Point, value_at
from sparring.report.drawing import Scale
from sparring.report.names import SAMPLES
from sparring.report.record import Per, Record
from sparring.report.schema import Row
from sparring.report.tables import Cell, Cells, Table
from sparring.report.text import percent_of_one

# A detail of a task in which an image passes though it is only partly right.
INFORMEDNESS, _LEAST_INFORMED = "informedness", 0.1


def informedness(counts: Iterable[tuple[float, float, float, float]]) -> dict[str, float]:
    """The mean rate of hits less that of false alarms: 0 for any one answer to all, and at most 1.

    Each class has its hits, the units that have it, its false alarms, and the units that do not.
    """
    rates = [hits / on - false / off for hits, on, false, off in counts if on and off]
    return {INFORMEDNESS: fmean(rates)} if rates else {}


class View(NamedTuple):
    """The task's metrics on one version of the images."""

    title: str
    metrics: dict[str, float]
    level: int | None = None  # the place of its eps or area; None with no attack
    size: float = 0.0  # that eps or area
    is_control: bool = False  # with random pixels in the patch's place
    right: float | None = None  # the share of images that stay right, where counts give it


class Details(Record):
    """A built-in task's own figures, on each version of the images."""

    facts: dict[str, Any]  # such as its classes and thresholds
    clean: dict[str, float]
    attacked: Annotated[list[dict[str, float]], Per("levels")]
    control: Annotated[list[dict[str, float]], Per("controls")]

    def at(self, view: View) -> dict[str, float]:
        if view.level is None:
            return self.clean
        return (self.control if view.is_control else self.attacked)[view.level]


def distinct(views: Sequence[View]) -> list[View]:
    """Less any at an eps of 0, which repeats the one with no attack."""
    return [view for view in views if view.level is None or view.size]


class Metric(NamedTuple):
    name: str
    title: str
    scale: Scale = "free"
    higher_is_better: bool = True

    def text(self, metrics: Mapping[str, float]) -> str:
        if (value := metrics.get(self.name)) is None:
            return "n/a"
        if self.scale == "share":
            return percent_of_one(value)
        return f"{value:.3f}" if self.scale == "unit" else f"{value:.4g}"

    def point(self, x: float, metrics: Mapping[str, float]) -> Point:
        return value_at(x, metrics.get(self.name), self.text(metrics))

    def fall(self, before: Mapping[str, float], after: Mapping[str, float]) -> float:
        """How much worse it got; 0 if either is unknown. On a free scale, over the larger value."""
        if self.name not in before or self.name not in after:
            return 0.0
        old, new = before[self.name], after[self.name]
        whole = (max(abs(old), abs(new)) or 1) if self.scale == "free" else 1
        return (old - new if self.higher_is_better else new - old) / whole


class Presentation:
    """As it stands it suits a user's own task. A built-in task overrides what it can say better."""

    noun = "model"
    hub_task = "other"  # as Hugging Face names it
    rate = "pass rate"  # the name of the share of images that are right
    right = "Right"  # of one such image
    rule = (
        "An image passes while none of the task's margins is above 0, and is broken once an attack "
        "raises one above it."
    )
    metrics: ClassVar[Sequence[Metric]] = ()  # in the order shown; any other is shown by its name
    leading: str | None = None  # the metric of headlines, charts and --fail-drop, beside `rate`
    # For a metric that the attack `spares`, another that says how low it could go. None is shown.
    least: ClassVar[Mapping[str, str]] = {}
    spares_all = False

    has_classes = False  # whether an image's label and answer are classes
    has_class_metrics = False  # whether `class_metrics` gives any
    has_scenes = False  # whether its pictures have detail, and need room
    picture_note = ""
    marks_note = ""  # of what only the picture of an attack shows
    answers_file = SAMPLES  # of a prediction
    unit_row: ClassVar[Any] = None  # that file's dataclass, if it lists things within the images

    def __init__(self, labelled: bool) -> None:
        self.labelled, self.measure = labelled, self.rate if labelled else "agreement"

    def lead(self, metrics: Mapping[str, float]) -> Metric | None:
        """The leading metric, if it was measured."""
        return next((each for each in self.shown(metrics) if each.name == self.leading), None)

    def expected(self, is_targeted: bool) -> Sequence[Metric]:
        """Those that a run will have, by which a policy is checked beforehand."""
        return self.metrics

    def spares(self, metric: str) -> bool:
        """Whether an audit's attack stops short of this metric's worst case."""
        return self.spares_all

    def emptiness(self) -> str:
        """Why the share of images that pass says nothing of this model, if so; with the mend."""
        return ""

    def shown(self, *measured: Mapping[str, float]) -> list[Metric]:
        hidden = self.least.values()
        names = dict.fromkeys(name for each in measured for name in each if name not in hidden)
        known = {metric.name: metric for metric in self.metrics if metric.name in names}
        return [*known.values(), *(Metric(name, name) for name in names if name not in known)]

    def table(self, views: Sequence[View], corner: str = "", *, own: bool = True) -> Table:
        """The metrics in each view, and with `own` the task's other figures there."""
        table = Table(corner, notes=self.notes() if own else ())
        metrics = self.shown(*(view.metrics for view in views))
        lead = self.lead(views[0].metrics) if views else None
        for view in views:
            cells = {
                each.title: Cell(each.text(view.metrics), "strong" * (each == lead))
                for each in metrics
            }
            length = view.metrics.get(lead.name, 0) if lead and lead.scale != "free" else None
            if every := {**cells, **(self.columns(view) if own else {})}:
                table.add(view.title, every, None if length is None else ("robust", length))
        return table

    def columns(self, view: View) -> Cells:
        return {}

    def notes(self) -> Sequence[str]:
        """Under the table of metrics."""
        return ()

    def damage(self, views: Sequence[View]) -> Table:
        """What the attacks did within the images."""
        return Table()

    def by_class(self, views: Sequence[View]) -> Table:
        return Table()

    def by_size(self, views: Sequence[View]) -> Table:
        return Table()

    def colours(self) -> list[tuple[str, str]]:
        """The key to its pictures: names, each with a CSS colour."""
        return []

    def class_metrics(self, view: View) -> dict[str, float | None]:
        """The leading metric, for each class that the images have."""
        return {}

    def worst_cases(self, rows: Sequence[Row]) -> Table:
        return Table()

    def aim(self, target_name: str | None) -> str:
        """Completes "the attacker tries to ...", where more can be said than "fool the model"."""
        return ""

    def patch_rule(self, target_name: str | None) -> str:
        return self.rule

    def question(self) -> str:
        """The settings that two audits must share for their counts to mean the same."""
        return ""

    def restriction(self, target_name: str | None) -> str:
        """Follows "an attacker may ..." in a headline."""
        return ""

    def remark(self, view: View | None, broken: int) -> str:
        """Ends an audit's headline. `view` is that of the smallest eps, if it has any."""
        return ""

    def found(self) -> str:
        """Completes "the model finds ..." in a prediction's headline."""
        return ""


class DetailedPresentation(Presentation):
    """Of a task whose reports have `details`."""

    def __init__(self, labelled: bool, details: Details) -> None:
        super().__init__(labelled)
        self.details, self.facts = details, details.facts

    def emptiness(self) -> str:
        is_empty = self.details.clean.get(INFORMEDNESS, 1) < _LEAST_INFORMED
        return is_empty * (
            "its answers hardly follow the labels, and one answer for all would hold too. Check "
            f"the model's input, or set the limit on {self.leading}"
        )


class ClassPresentation(Presentation):
    rate, rule, has_classes = "accuracy", "", True
    hub_task = "image-classification"

    def shown(self, *measured: Mapping[str, float]) -> list[Metric]:
        """Accuracy is shown from the counts, with its interval."""
        return [each for each in super().shown(*measured) if each.name != "accuracy"]
