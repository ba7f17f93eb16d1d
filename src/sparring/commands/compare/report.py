"""A comparison of audits with its evidence."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from sparring.commands.compare import page
from sparring.commands.compare.figures import drops, refuse_unlike
from sparring.commands.compare.record import Comparison, PairedRow
from sparring.core.errors import InputError
from sparring.report.base import Report
from sparring.report.gates import QUERIED
from sparring.report.schema import GalleryItem


class ComparisonReport(Comparison, Report):
    """The fields of `report.json`, with the paired statuses and a few pictures from each run."""

    record_type = Comparison
    page: ClassVar = page

    rows: list[PairedRow] = Field(default_factory=list, exclude=True, repr=False)
    gallery: dict[str, list[GalleryItem]] = Field(default_factory=dict, exclude=True, repr=False)

    def worst_drop(self) -> float:
        """The most that clean accuracy, or robust accuracy at any eps, may have fallen; or 0.

        An inconclusive or unread image counts as robust for the baseline, and as not for a later
        run. A fall in the task's leading metric, such as a detector's AP50, counts too.
        Raises `InputError` for runs that are too unlike, or too incomplete, to tell.
        """
        refuse_unlike(self)
        watched = [each for each in drops(self) if None in each.metrics]
        if any(each.obstacle == QUERIED for each in watched):
            raise InputError(f"A drop cannot be measured, as {QUERIED}. Audit with gradients.")
        ends = (each.ends(None, 1) for each in watched)
        return max(0, *(each[1] or 0 for each in ends if each))

    def _spread_columns(self) -> list[str]:
        return [f"status:{run.name}" for run in self.runs]

    def adds_up(self, rows: Sequence[PairedRow]) -> bool:
        return len(rows) == self.samples * len(self.eps)
