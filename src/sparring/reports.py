"""Every kind of report, and `sparring.load_report`."""

from os import PathLike
from typing import get_args

from sparring.commands.audit.report import AuditReport
from sparring.commands.compare.report import ComparisonReport
from sparring.commands.predict.report import PredictionReport
from sparring.commands.train.report import TrainReport
from sparring.federation.report import FederationReport
from sparring.patches.report import PatchReport
from sparring.report.reading import read_report

AnyReport = (
    AuditReport | ComparisonReport | PatchReport | TrainReport | PredictionReport | FederationReport
)


def load_report(path: str | PathLike[str]) -> AnyReport:
    """Open a run folder, or its `report.json`, with its rows and gallery."""

    def refusal(kind: str) -> str:
        return (
            f"{path} is a report of kind {kind!r}, which this Sparring cannot open. "
            "Name another run, or upgrade Sparring."
        )

    report: AnyReport = read_report(path, get_args(AnyReport), refusal)
    return report
