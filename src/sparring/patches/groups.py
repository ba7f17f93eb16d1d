"""A patch run's counts for each value of a column."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from sparring.patches.record import PatchGroup, Patching, PatchRow, PatchTally
from sparring.report.intervals import clearly_behind
from sparring.report.tables import Cell, Table
from sparring.report.text import counted, format_interval, percent, percent_of_area, short_name

_SHOWN = 20  # groups of each column


def group_of(
    rows: Iterable[PatchRow], areas: Sequence[float], has_classes: bool, **more: Any
) -> PatchGroup:
    """An image that escapes the target may still be wrong, and is then not robust."""
    counts = defaultdict[float, Counter[str]](Counter)
    for row in (each for each in rows if not each.model):
        is_right = not has_classes or row.label == row.prediction == row.patched
        own = {"tested": 1, "clean": row.prediction == row.label, row.status: 1}
        counts[row.area].update(own | {"robust": row.status == "held" and is_right})
    results = [
        PatchTally(
            area=area,
            samples=counts[area]["tested"] - counts[area]["left-out"],
            success=counts[area]["fooled"],
            inconclusive=counts[area]["inconclusive"],
            robust=int(counts[area]["robust"]),
        )
        for area in areas
    ]
    first = counts[areas[0]]
    return PatchGroup(samples=first["tested"], clean=int(first["clean"]), results=results, **more)


def weakness(group: PatchGroup) -> float:
    """Sorts the most often fooled at the largest area first."""
    return -group.results[-1].success / (group.results[-1].samples or 1)


def worst_group(run: Patching) -> str:
    """A sentence to follow the headline; empty where there are no groups to tell apart."""
    behind, risk = [], 0.05 / (len(run.settings.group_by) or 1)
    groups = [each for each in run.groups if 0 < each.results[-1].samples < run.results[-1].samples]
    for own in (list(every) for _, every in groupby(groups, lambda group: group.column)):
        sizes = [each.results[-1].samples for each in own]
        held = [each.results[-1].samples - each.results[-1].success for each in own]
        behind += [own[place] for place in clearly_behind(held, sizes, risk)]
    if (worst := min(behind or groups, key=weakness, default=None)) is None:
        return ""
    name, last = f"{short_name(worst.column)} '{short_name(worst.value)}'", worst.results[-1]
    chance = "" if behind else ", a gap that could be chance"
    return f"The worst group is {name} ({percent(last.success, last.samples)} fooled){chance}."


def group_tables(run: Patching) -> Iterator[Table]:
    lead = f"From the worst up, with 95% intervals. Past the first {_SHOWN}, see report.json."
    for column, every in groupby(run.groups, lambda group: group.column):
        table = Table(f"Fooled, by {short_name(column)}", f"By {short_name(column)}", lead)
        for group in list(every)[:_SHOWN]:
            cells = {
                f"Patch, {percent_of_area(each.area)}": Cell(
                    percent(each.success, each.samples),
                    "strong",
                    format_interval(each.success, each.samples),
                )
                for each in group.results
            }
            table.add(
                Cell(short_name(group.value, 80), note=counted(group.samples, "image")), cells
            )
        yield table
