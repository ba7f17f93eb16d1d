"""What a report holds of its task, and the way from there to the task's presentation."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

from pydantic import Field, model_validator

from sparring.report.record import Record
from sparring.tasks.detection.presentation import PRECISIONS, BoxPresentation
from sparring.tasks.detection.record import Detection
from sparring.tasks.presentation import (
    ClassPresentation,
    DetailedPresentation,
    Details,
    Presentation,
    View,
    distinct,
)
from sparring.tasks.presentations import EmbeddingPresentation, FlagPresentation, ValuePresentation
from sparring.tasks.segmentation.presentation import PixelPresentation

_PRESENTATIONS: dict[str, type[DetailedPresentation]] = {
    "segment": PixelPresentation,
    "multilabel": FlagPresentation,
    "regress": ValuePresentation,
    "embed": EmbeddingPresentation,
}


class TaskRecord(Record):
    task: str = "classify"
    metrics: dict[str, float] = Field(default_factory=dict)  # the task's, with no attack
    details: Details | None = None  # of any built-in task but classify and detect
    detection: Detection | None = None

    @property
    def presentation(self) -> Presentation:
        return self.presented(vars(self).get("test_data", vars(self)["data"]).labelled)

    def presented(self, labelled: bool) -> Presentation:
        if self.detection:
            return BoxPresentation(labelled, self.detection)
        if self.details and self.task in _PRESENTATIONS:
            return _PRESENTATIONS[self.task](labelled, self.details)
        return (ClassPresentation if self.task == "classify" else Presentation)(labelled)

    def every_view(self) -> list[View]:
        """The first is with no attack."""
        return [View("No attack", self.metrics)]

    def views(self) -> list[View]:
        return distinct(self.every_view())

    def task_fields(self, levels: Sequence[int]) -> dict[str, Any]:
        """The fields of this class, cut down to some of the attacks."""
        fields: dict[str, Any] = {"task": self.task, "metrics": self.metrics}
        for name in ("details", "detection"):
            if own := getattr(self, name):
                kept = {"attacked": [own.attacked[level] for level in levels]}
                fields[name] = own.model_copy(
                    update=kept | ({"classes": [], "sizes": []} if self.detection else {})
                )
        return fields

    def derive_metrics(self, views: Iterable[View]) -> None:
        """Fill the views of a report from before `task` and `metrics` were stored."""
        if "task" in self.model_fields_set:
            return
        vars(self)["task"] = "detect" if self.detection else "classify"
        with suppress(IndexError):  # in a damaged report, which `check_counts` goes on to refuse
            for view in views:
                if self.detection:
                    scores = self.detection.scores(view.level, view.is_control)
                    names = {metric.name for metric in PRECISIONS}
                    view.metrics.update(scores.model_dump(include=names, exclude_none=True))
                elif view.right is not None:
                    view.metrics["accuracy"] = view.right

    @model_validator(mode="after")
    def _with_metrics(self) -> Self:
        self.derive_metrics(self.every_view())
        return self
