"""A policy on a comparison. Floors and ceilings are for each later run, on its own audit."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sparring.commands.audit.figures import audit_figures
from sparring.commands.audit.report import AuditReport
from sparring.commands.compare.figures import drops, refuse_unlike
from sparring.commands.compare.pairing import compare_reports
from sparring.commands.compare.report import ComparisonReport
from sparring.core.errors import InputError
from sparring.report.judging import Figure, judged, refuse_unmeasured, share_ends
from sparring.report.policy import Policy
from sparring.report.text import short_name


def with_verdict(
    comparison: ComparisonReport, audits: Mapping[str, AuditReport], policy: Policy
) -> ComparisonReport:
    figures = list(drops(comparison))
    if limits := [rule for rule in policy.rules if rule.max_drop is not None]:
        refuse_unlike(comparison)
    if any(rule.each for rule in limits):
        figures += _in_groups(comparison, audits)
    every = list(figures)
    for name, audit in list(audits.items())[1:]:
        own = list(audit_figures(audit))
        refuse_unmeasured(policy, [*figures, *own])  # or one run's figure would stand for all
        every += [replace(each, title=f"{each.title}, in {short_name(name)},") for each in own]
    return comparison.model_copy(update={"policy": judged(policy, every)})


def _in_groups(comparison: ComparisonReport, audits: Mapping[str, AuditReport]) -> Iterator[Figure]:
    """For the columns by which every run was grouped."""
    parts = {name: audit.by_group() for name, audit in audits.items()}
    columns = set.intersection(*({column for column, _ in own} for own in parts.values()))
    for key in dict.fromkeys(key for own in parts.values() for key in own if key[0] in columns):
        column, value = key
        where = f" for {short_name(column)} '{short_name(value)}'"
        try:
            paired = compare_reports(
                {name: own[key] for name, own in parts.items()}, comparison.eps
            )
            found = list(drops(paired, where, each=column))
        except (KeyError, InputError):  # the runs share no image of it
            blank = {"value": None, "images": 0, "ends": share_ends(0, 1, 1)}
            found = [replace(each, **blank) for each in drops(comparison, where, each=column)]  # type: ignore[arg-type]
        yield from (replace(each, group=value) for each in found)
