"""What a run found, as records, files and a page. Nothing here needs torch."""

from sparring.report.audit_report import AuditReport
from sparring.report.base import write_report
from sparring.report.comparison_report import ComparisonReport
from sparring.report.federation_report import FederationReport
from sparring.report.folder import claim_folder
from sparring.report.gallery import exhibit
from sparring.report.intervals import interval, paired_interval
from sparring.report.pairing import compare_reports
from sparring.report.patch_report import PatchReport
from sparring.report.prediction_report import PredictionReport
from sparring.report.reading import load_report
from sparring.report.text import format_eps, format_points, percent, printable
from sparring.report.training_report import TrainReport

__all__ = [
    "AuditReport",
    "ComparisonReport",
    "FederationReport",
    "PatchReport",
    "PredictionReport",
    "TrainReport",
    "claim_folder",
    "compare_reports",
    "exhibit",
    "format_eps",
    "format_points",
    "interval",
    "load_report",
    "paired_interval",
    "percent",
    "printable",
    "write_report",
]
