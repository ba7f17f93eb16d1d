"""A finished run's exit status under `--fail-under` or `--fail-drop`."""

from sparring.cli.terminal import gate_missed
from sparring.report import ComparisonReport, FederationReport, format_eps, percent
from sparring.report.schema import Audit

GATE_MISSED = 1


def status_under(report: Audit | FederationReport, least: float) -> int:
    if isinstance(report, FederationReport):
        if report.failed:
            return _missed("a client was not audited")
        return status_under(report.pooled, least)
    if not report.samples or any(warning.code == "cut-short" for warning in report.warnings):
        return _missed("the run did not reach every image")
    worst = min(report.results, key=lambda result: result.robust)
    if worst.robust / report.samples >= least:
        return 0
    share, eps = percent(worst.robust, report.samples), format_eps(worst.eps, worst.norm)
    return _missed(f"{share} robust at eps {eps} is under {100 * least:g}%")


def status_of_drop(report: ComparisonReport, most: float) -> int:
    if (drop := report.worst_drop()) <= most:
        return 0
    what = "robust accuracy or AP50" if report.runs[0].detection else "robust accuracy"
    fell = "may have fallen" if any(any(run.inconclusive) for run in report.runs) else "fell"
    return _missed(f"{what} {fell} {100 * drop:.1f} points, over {100 * most:g}")


def _missed(reason: str) -> int:
    gate_missed(reason)
    return GATE_MISSED
