"""`sparring.federate_audit`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparring.commands.audit.chunks import Progress
from sparring.commands.inputs import Location, ModelLike
from sparring.commands.values import Duration, Numbers, Size
from sparring.federation.population import Division
from sparring.federation.report import FederationReport
from sparring.federation.scoring import Metrics
from sparring.federation.session import session
from sparring.federation.settings import Job
from sparring.federation.site import weights_of
from sparring.federation.summary import federation_report
from sparring.tasks.task import Task


def federate_audit(
    model: ModelLike,
    data: object,
    eps: Numbers | None = None,
    *,
    clients: Division = None,
    norm: str = "linf",
    effort: str = "standard",
    certify: bool = False,
    metrics: str | Metrics | None = None,
    quorum: float = 0.5,
    timeout: Duration | None = None,
    workers: int | None = None,
    weights: Location | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Size | None = None,
    channels: int | None = None,
    classes: Location | Sequence[str] | None = None,
    task: str | Task | None = None,
    fit: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    labels: Location | None = None,
    no_labels: bool = False,
    label_shift: int = 0,
    class_order: str | None = None,
    limit: int | None = None,
    skip_damaged: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    distributed: bool = False,
    progress: Progress | None = None,
    log: Callable[[str], None] | None = None,
) -> FederationReport:
    """Audit the model at each client, and pool their counts. With no eps, only score it.

    The keywords are the flags of `sparring federate audit`; the rest are as in `sparring.train`.
    `clients` may also name each image's client, and `metrics` be a function from `(model, x, y)`
    to a dict with a value for each image under each name.
    """
    given = dict(locals())
    with session(checked(given), given) as run:
        loaded = run.connect(run.open_model(model))
        if report := run.finished():
            return report
        pooling = run.audit(weights_of(loaded), list(run.test), run.begin(), {})
        return run.finish(federation_report(run, loaded, pooling))


def checked(given: Mapping[str, Any]) -> Job:
    return Job.checked("federate-audit", given)
