"""A finished run's exit status under `--fail-under` or `--fail-drop`."""

from sparring.cli.terminal import gate_missed
from sparring.commands.audit.record import Audit
from sparring.commands.compare.report import ComparisonReport
from sparring.federation.report import FederationReport
from sparring.report.gates import obstacles, worst_share
from sparring.report.text import format_eps, percent


def status_under(report: Audit | FederationReport, least: float) -> int:
    if isinstance(report, FederationReport):
        if report.failed:
            return gate_missed("a client was not audited")
        return status_under(report.pooled, least)
    for obstacle in obstacles(report.data, report.samples, report.warnings):
        return gate_missed(obstacle)
    worst = min(report.results, key=lambda result: result.robust)
    if (sure := worst_share(worst.robust, report.samples, report.data)) >= least:
        return 0
    share, eps = percent(worst.robust, report.samples), format_eps(worst.eps, worst.norm)
    if worst.robust / report.samples < least:
        return gate_missed(f"{share} robust at eps {eps} is under {100 * least:g}%")
    return gate_missed(
        f"robust {report.presentation.rate} at eps {eps} may be as low as {100 * sure:.1f}%, under "
        f"{100 * least:g}%, as {report.data.skipped:,} images were not read and "
        f"{report.data.trained_on:,} were trained on"
    )


def status_of_drop(report: ComparisonReport, most: float) -> int:
    if (drop := report.worst_drop()) <= most:
        return 0
    task = report.runs[0].presentation
    lead = task.lead(report.runs[0].metrics)
    what = f"the {task.rate} or {lead.title}" if lead else f"clean or robust {task.rate}"
    in_doubt = any(any(run.inconclusive) or run.data.skipped for run in report.runs)
    fell = "may have fallen" if in_doubt else "fell"
    return gate_missed(f"{what} {fell} {100 * drop:.1f} points, over {100 * most:g}")
