"""`sparring.federate_audit`."""

from collections.abc import Mapping
from typing import Any

from sparring.federation.site import weights_of
from sparring.report import FederationReport
from sparring.runs.federating import session
from sparring.runs.federation_settings import Job
from sparring.runs.federation_summary import federation_report
from sparring.runs.inputs import ModelLike
from sparring.runs.values import Numbers


def federate_audit(
    model: ModelLike, data: object, eps: Numbers | None = None, **options: Any
) -> FederationReport:
    """Audit the model at each client, and pool their counts. With no eps, only score it.

    The `options` are the flags of `sparring federate audit`, and `distributed`, `progress` and
    `log` as in `sparring.train`. `clients` may also name each image's client, and `metrics` be a
    function from `(model, x, y)` to a dict with a value for each image under each name.
    """
    with session(checked(locals()), data) as run:
        loaded = run.connect(run.open_model(model))
        if report := run.finished():
            return report
        pooling = run.audit(weights_of(loaded), list(run.test), run.begin(), {})
        return run.finish(federation_report(run, loaded, pooling))


def checked(given: Mapping[str, Any]) -> Job:
    return Job.checked("federate-audit", given)
