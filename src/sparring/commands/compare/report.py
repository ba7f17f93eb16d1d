"""A comparison of audits with its evidence."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from sparring.commands.compare import page
from sparring.commands.compare.page import metric_pairs
from sparring.commands.compare.record import Comparison, PairedRow
from sparring.core.errors import InputError
from sparring.report.base import Report
from sparring.report.gates import LEAK, obstacles
from sparring.report.schema import GalleryItem

# Warnings under which a drop could be hidden, each with its mend.
_NOT_COMPARABLE = {
    "attack-cut-short": "the time limit ended a run's attack. Finish it with --resume",
    "different-targets": "the runs have different targets. Audit with the same --target",
    "different-goals": "the runs have different goals. Audit with the same --goal and --min-score",
    "different-efforts": "the runs have different efforts. Audit with the same --effort",
    "different-labels": "the runs have different labels. Audit with the same labels and classes",
}
_ENOUGH_SHARED = 100  # images; fewer must be at least half of each run's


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
        causes = [_NOT_COMPARABLE[w.code] for w in self.warnings if w.code in _NOT_COMPARABLE]
        counts_copies = any(run.data.trained_on for run in self.runs)
        warnings = [each for each in self.warnings if not (each.code == LEAK and counts_copies)]
        causes += [why for run in self.runs for why in obstacles(run.data, run.samples, warnings)]
        most = max(run.samples for run in self.runs)
        if self.samples < min(_ENOUGH_SHARED, most / 2):
            causes.append(
                f"the runs share only {self.samples:,} of {most:,} images. Audit the same data, "
                "with one --limit and --seed"
            )
        if not any(self.eps):
            causes.append("the runs share no eps above 0. Audit with the same --eps")
        baseline, *later = self.runs
        lead, pairs = baseline.presentation.lead(baseline.metrics), metric_pairs(self)
        if lead and any(run.samples != self.samples for run in self.runs):
            causes.append("the runs have different images. Audit with the same --limit and --seed")
        if lead and any(lead.name not in new.metrics for _, _, new in pairs):
            causes.append(f"a run has no {lead.title}. See its warnings, and audit it again")
        if causes:
            raise InputError(f"A drop in robust accuracy cannot be measured, as {causes[0]}.")
        falls = [
            baseline.robust[at] + baseline.inconclusive[at] - run.robust[at]
            for run in later
            for at in range(len(self.eps))
        ]
        falls += [baseline.clean - run.clean for run in later]
        unread = max(run.data.skipped for run in self.runs)
        # Where images have many objects, hardly any is robust even before a fall.
        in_metric = [lead.fall(old.metrics, new.metrics) for _, old, new in pairs] if lead else []
        return max([max(0, max(falls) + unread) / (self.samples + unread), *in_metric])

    def _spread_columns(self) -> list[str]:
        return [f"status:{run.name}" for run in self.runs]

    def adds_up(self, rows: Sequence[PairedRow]) -> bool:
        return len(rows) == self.samples * len(self.eps)
