"""`sparring.federate_audit`."""

from sparring.commands.calls import with_keywords
from sparring.federation.report import FederationReport
from sparring.federation.run import FederatedRun
from sparring.federation.settings import FederatedOptions
from sparring.federation.site.answering import weights_of
from sparring.federation.summary import federation_report


@with_keywords(FederatedOptions, "eps")
def federate_audit(options: FederatedOptions) -> FederationReport:
    """Audit the model at each client, and pool their counts. With no eps, only score it.

    `clients` may also name each image's client, and `metrics` be a function from `(model, x, y)`
    to a dict with a value for each image under each name.
    """
    return FederatedAudit(options).carry_out()


class FederatedAudit(FederatedRun[FederatedOptions]):
    kind = "federate-audit"

    def __init__(self, options: FederatedOptions) -> None:
        super().__init__(options)
        self.audit_settings = self.audit_settings.replaced(batch_size=options.batch_size)

    def prepare(self) -> None:
        self.open_clients()
        self.connect(self.open_model())

    def work(self) -> FederationReport:
        pooling = self.audit(weights_of(self.model), list(self.clients.test), self.state(), {})
        return federation_report(self, self.model, pooling)
