"""`sparring.federate_audit`."""

from sparring.commands.calls import with_keywords
from sparring.commands.gating import metric_names, planned_figures, presentation_of
from sparring.federation.report import FederationReport
from sparring.federation.run import FederatedRun
from sparring.federation.settings import FederatedAuditOptions
from sparring.federation.site.answering import weights_of
from sparring.federation.summary import federation_report
from sparring.report.judging import refuse_unmeasured


@with_keywords(FederatedAuditOptions, "eps")
def federate_audit(options: FederatedAuditOptions) -> FederationReport:
    """Audit the model at each client, and pool their counts. With no eps, only score it.

    `clients` may also name each image's client, and `metrics` be a function from `(model, x, y)`
    to a dict with a value for each image under each name.
    """
    return FederatedAudit(options).carry_out()


class FederatedAudit(FederatedRun[FederatedAuditOptions]):
    kind = "federate-audit"

    def __init__(self, options: FederatedAuditOptions) -> None:
        super().__init__(options)
        self.audit_settings = self.audit_settings.replaced(batch_size=options.batch_size)

    def prepare(self) -> None:
        self.open_clients()
        self.connect(model := self.open_model())
        if self.policy:
            shown = presentation_of(model.task, self.clients.outline.labelled)
            metrics = {"": metric_names(model, shown, self.identity.images), "client": []}
            metrics |= {"class": []} if shown.has_classes else {}
            planned = planned_figures(self.audit_settings, shown, metrics, has_errors=False)
            refuse_unmeasured(self.policy, planned)

    def work(self) -> FederationReport:
        pooling = self.audit(weights_of(self.model), list(self.clients.test), self.state(), {})
        return federation_report(self, self.model, pooling)
