"""Which group is the worst, whether chance explains that, and how a report says so."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from sparring.commands.audit.figures import metric_figure
from sparring.commands.audit.record import Audit
from sparring.report.intervals import clearly_behind
from sparring.report.schema import Finding, Group
from sparring.report.tables import Cell, Table
from sparring.report.text import counted, format_interval, percent, short_name
from sparring.report.wording import attack_name
from sparring.tasks.presentation import Metric, Presentation

_FALSE_ALARMS = 0.05  # the chance of any, in a run whose groups are all alike
_GROUPS_SHOWN = 20  # of each column

Kind = TypeVar("Kind", bound=Audit)


class _Level(NamedTuple):
    """A group with no attack, or at one eps."""

    eps: float
    held: int
    doubted: int
    metrics: Mapping[str, float]
    errors: Mapping[str, float]

    @property
    def unbroken(self) -> int:
        """By which groups are told apart, as an inconclusive image is no sign of weakness."""
        return self.held + self.doubted


def _levels(group: Group) -> list[_Level]:
    attacked = [
        _Level(each.eps, each.robust, each.inconclusive, each.metrics, each.errors)
        for each in group.results
        if each.eps
    ]
    return [_Level(0.0, group.clean, 0, group.metrics, group.errors), *attacked]


def ranked(groups: Sequence[Group], whole: Group, task: Presentation) -> list[Group]:
    """With `behind` filled in: column by column, each from its worst group up."""
    columns = [list(own) for _, own in groupby(groups, lambda group: group.column)]
    lead, overall, place = task.lead(whole.metrics), _levels(whole), _telling(whole, task)
    risk = _FALSE_ALARMS / (len(overall) * len(columns) * (2 if lead else 1) or 1)

    def weakness(group: Group) -> tuple[bool, bool, float]:
        level = _levels(group)[place]
        fall = lead.fall(overall[place].metrics, level.metrics) if lead else None
        share = level.unbroken / (group.samples or 1)
        return not group.samples, not group.behind, share if fall is None else -fall

    marked: list[Group] = []
    for column in columns:
        behind: list[list[float]] = [[] for _ in column]
        sizes = [group.samples for group in column]
        for usual, *levels in zip(overall, *map(_levels, column), strict=True):
            found = clearly_behind([level.unbroken for level in levels], sizes, risk)
            for at, level in enumerate(levels):
                ends = lead and _interval(lead, level, sizes[at], 1 - risk / len(column))
                falls = (
                    [lead.fall(usual.metrics, {lead.name: end}) for end in ends]
                    if lead and ends
                    else []
                )
                behind[at] += [level.eps] * (at in found or min(falls, default=0) > 0)
        own = (
            each.model_copy(update={"behind": at}) for each, at in zip(column, behind, strict=True)
        )
        marked += sorted(own, key=weakness)
    return marked


def _telling(whole: Group, task: Presentation) -> int:
    """The place of the level to rank by: the smallest eps, unless nothing is left there."""
    levels = _levels(whole)
    return int(len(levels) > 1 and bool(levels[1].unbroken or task.lead(levels[1].metrics)))


def _interval(
    metric: Metric, level: _Level, images: int, confidence: float = 0.95
) -> tuple[float, float] | None:
    return metric_figure(metric, "", level.metrics, level.errors, images).ends(confidence, 1)


def _in_words(audit: Audit, group: Group) -> str:
    whole, task = audit.as_group(), audit.presentation
    place, sizes = _telling(whole, task), [level.eps for level in _levels(whole)]
    if group.behind and sizes[place] not in group.behind:
        place = sizes.index(group.behind[0])
    own, usual = _levels(group)[place], _levels(whole)[place]
    figures = percent(own.unbroken, group.samples) + " unbroken" * bool(usual.doubted)
    figures += f" against {percent(usual.unbroken, whole.samples)}"
    if (lead := task.lead(own.metrics)) and lead.fall(usual.metrics, own.metrics) >= 0:
        figures = f"{lead.title} {lead.text(own.metrics)} against {lead.text(usual.metrics)}"
    at = f"at {attack_name(own.eps, audit.settings.norm)}" if own.eps else "with no attack"
    return f"{short_name(group.column)} '{short_name(group.value)}' ({figures} overall, {at})"


def worst_group(audit: Audit) -> str:
    """A sentence to follow the headline; empty where there are no groups to tell apart."""
    groups = [group for group in audit.groups if 0 < group.samples < audit.samples]
    if not groups:
        return ""
    worst = next((group for group in groups if group.behind), groups[0])
    if not worst.behind and _are_alike(audit, groups):
        return "All groups fared alike."
    chance = "" if worst.behind else ", a gap that could be chance"
    return f"The worst group is {_in_words(audit, worst)}{chance}."


def _are_alike(audit: Audit, groups: Sequence[Group]) -> bool:
    lead = audit.presentation.lead(audit.metrics)
    figures = {
        (level.eps, level.unbroken / group.samples, lead and lead.text(level.metrics))
        for group in groups
        for level in _levels(group)
    }
    return len(figures) == len(_levels(groups[0]))


def with_groups(audit: Kind, groups: Sequence[Group]) -> Kind:
    """Ranked, and with a warning of any that is behind."""
    audit = audit.model_copy(
        update={"groups": ranked(groups, audit.as_group(), audit.presentation)}
    )
    behind = [group for group in audit.groups if group.behind]
    named = "; ".join(_in_words(audit, group) for group in behind[:3])
    more = f"; and {len(behind) - 3:,} more" * (len(behind) > 3)
    message = f"Behind the rest by more than chance explains: {named}{more}."
    warnings = [*audit.warnings, *[Finding(code="weak-group", message=message)] * bool(behind)]
    return audit.model_copy(update={"warnings": warnings})


def group_tables(audit: Audit) -> Iterator[Table]:
    """For each column: the images that hold, and then each of the task's metrics."""
    task, norm = audit.presentation, audit.settings.norm
    for column, every in groupby(audit.groups, lambda group: group.column):
        groups = list(every)
        lead = (
            "From the worst up, with 95% intervals. Red marks a group that is behind the rest by "
            "more than chance explains."
        )
        if len(groups) > _GROUPS_SHOWN:
            lead += f" These are {_GROUPS_SHOWN} of {len(groups):,}, and report.json has all."
        metrics = task.shown(audit.metrics)
        first = [each for each in metrics if each.name == task.leading]
        for number, metric in enumerate([*first, None, *(m for m in metrics if m not in first)]):
            corner = f"{metric.title if metric else task.measure.capitalize()} by {column}"
            table = Table(corner, *(() if number else (f"By {short_name(column)}", lead)))
            table.wraps = True
            for group in groups[:_GROUPS_SHOWN]:
                cells = {
                    attack_name(level.eps, norm): _cell(group, level, metric)
                    for level in _levels(group)
                }
                if metric is None:
                    cells |= _everyday(group)
                note = counted(group.samples, "image")
                table.add(Cell(short_name(group.value, 80), note=note), cells)
            yield table


def _cell(group: Group, level: _Level, metric: Metric | None) -> Cell:
    tone = "bad" if level.eps in group.behind else "strong"
    if metric is None:
        doubted = f", {level.doubted:,} inconclusive" * bool(level.doubted)
        bounds = format_interval(level.held, group.samples) * bool(group.samples)
        return Cell(percent(level.held, group.samples), tone, bounds + doubted)
    ends = _interval(metric, level, group.samples) or ()
    bounds = " to ".join(metric.text({metric.name: end}) for end in ends)
    return Cell(metric.text(level.metrics), tone, bounds)


def _everyday(group: Group) -> dict[str, Cell]:
    counts = {"Worst pose": group.pose.robust} if group.pose else {}
    if every := [count for tally in group.corruptions or () for count in tally.correct]:
        counts["Corruptions, mean"] = round(sum(every) / len(every))
    return {
        title: Cell(percent(count, group.samples), "strong", format_interval(count, group.samples))
        for title, count in counts.items()
    }
