"""Find out how easily a vision model is fooled, and make it harder to fool.

>>> report = sparring.audit(model, (x, y), eps=8 / 255)
>>> report.save("runs/first")
"""

import importlib
from typing import TYPE_CHECKING

from sparring.core.errors import InputError, RunError

if TYPE_CHECKING:
    from sparring import attacks, boxes, federation, nets, parallel, training
    from sparring.report import (
        AuditReport,
        ComparisonReport,
        FederationReport,
        PatchReport,
        PredictionReport,
        TrainReport,
        load_report,
    )
    from sparring.runs.audit import audit
    from sparring.runs.compare import compare
    from sparring.runs.demo import demo
    from sparring.runs.export import export
    from sparring.runs.federate_audit import federate_audit
    from sparring.runs.federate_personalize import federate_personalize
    from sparring.runs.federate_train import federate_train
    from sparring.runs.inputs import load_model
    from sparring.runs.patch import patch
    from sparring.runs.predict import predict
    from sparring.runs.train import train
    from sparring.tasks.task import Task

__version__ = "0.1.0"

__all__ = [
    "AuditReport",
    "ComparisonReport",
    "FederationReport",
    "InputError",
    "PatchReport",
    "PredictionReport",
    "RunError",
    "Task",
    "TrainReport",
    "attacks",
    "audit",
    "boxes",
    "compare",
    "demo",
    "export",
    "federate_audit",
    "federate_personalize",
    "federate_train",
    "federation",
    "load_model",
    "load_report",
    "nets",
    "parallel",
    "patch",
    "predict",
    "train",
    "training",
]

# Names load on first use, so that `import sparring` and `--help` import no torch.
_HOMES = {
    "AuditReport": "report",
    "ComparisonReport": "report",
    "FederationReport": "report",
    "PatchReport": "report",
    "PredictionReport": "report",
    "TrainReport": "report",
    "load_report": "report",
    "audit": "runs.audit",
    "compare": "runs.compare",
    "demo": "runs.demo",
    "export": "runs.export",
    "federate_audit": "runs.federate_audit",
    "federate_personalize": "runs.federate_personalize",
    "federate_train": "runs.federate_train",
    "load_model": "runs.inputs",
    "patch": "runs.patch",
    "predict": "runs.predict",
    "train": "runs.train",
    "Task": "tasks.task",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(importlib.import_module(f"sparring.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"sparring.{name}")
    raise AttributeError(f"module 'sparring' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
