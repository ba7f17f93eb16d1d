"""`sparring.compare`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from sparring.commands.audit.report import AuditReport
from sparring.commands.compare.pairing import compare_reports
from sparring.commands.compare.report import ComparisonReport
from sparring.commands.train.report import TrainReport
from sparring.core.errors import InputError
from sparring.report.base import Report
from sparring.report.paths import without_paths
from sparring.report.reading import read_report

Run = AuditReport | TrainReport | str | PathLike[str]


def compare(runs: Sequence[Run] | Mapping[str, Run]) -> ComparisonReport:
    """Audits side by side, paired on the same images. The first is the baseline.

    Each is a run folder or a report; a training run stands for its final audit. A mapping gives
    them the names of its keys.
    """
    if isinstance(runs, str | PathLike | Report) or len(runs) < 2:
        raise InputError("A comparison needs two or more runs. Name each run's folder.")
    if isinstance(runs, Mapping):
        names, runs = _distinct([without_paths(str(name)) for name in runs]), list(runs.values())
    else:
        names = _names(runs)
    return compare_reports(dict(zip(names, map(_opened, runs), strict=True)))


def _opened(run: Run) -> AuditReport:
    def refusal(kind: str) -> str:
        if kind == "compare":
            return f"{run} is a comparison. Name the audits that it compares."
        if kind == "patch":
            return (
                "A patch run holds no audit to compare. To set models side by side under one "
                "patch, run `sparring patch` with --patch FILE and --others MODEL."
            )
        if kind.startswith("federate-"):
            return f"{run} is federated, so it has no images to pair. Name central audits."
        return f"{run} holds no audit. Name audits or training runs."

    kinds: tuple[type[Report], ...] = (AuditReport, TrainReport)
    report = run if isinstance(run, Report) else read_report(run, kinds, refusal)
    if isinstance(report, TrainReport):
        return report.audited()
    if not isinstance(report, AuditReport):
        raise InputError(refusal(report.kind))
    return report


def _names(runs: Sequence[Run]) -> list[str]:
    """Short names where those differ; otherwise relative paths, and then numbers."""
    whole = [_opened(run).model.name if isinstance(run, Report) else str(run) for run in runs]
    short = [Path(name.removesuffix("report.json")).resolve().name for name in whole]
    return _distinct(short, list(map(without_paths, whole)))


def _distinct(*choices: list[str]) -> list[str]:
    numbered = [f"{name} ({place})" for place, name in enumerate(choices[0], 1)]
    return next(names for names in (*choices, numbered) if len(set(names)) == len(names))
