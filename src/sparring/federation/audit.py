"""`sparring.federate_audit`."""

import hashlib
from typing import Any

from sparring.commands.audit.figures import CLASS
from sparring.commands.audit.grouping import Grouping, columns_for
from sparring.commands.calls import with_keywords
from sparring.commands.gating import metric_names, planned_figures, presentation_of
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.data import Source
from sparring.federation.clients.image_cache import ImageCache
from sparring.federation.clients.population import Population, sources_of
from sparring.federation.flower.transport import Sites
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
        self.columns = columns_for(self.options.group_by, self.policy, "client", CLASS)
        if self.columns and isinstance(self.options.data, Sites):
            raise InputError(
                f"A real site's columns never leave it, so '{self.columns[0][:40]}' cannot be "
                'read. A rule may have each = "client" or "class".'
            )
        self.open_clients()
        model = self.open_model()
        model.task.aimed(self.audit_settings)  # which refuses a goal that the model cannot have
        self.connect(model)
        if self.policy:
            shown = presentation_of(model.task, self.clients.outline.labelled)
            names = metric_names(model, shown, self.identity.images)
            counted = dict.fromkeys(["client", *[CLASS] * shown.has_classes], ())
            metrics: dict[str, Any] = {
                **counted,
                **dict.fromkeys(["", *self.audit_settings.group_by], names),
            }
            planned = planned_figures(self.audit_settings, shown, metrics, has_errors=False)
            refuse_unmeasured(self.policy, planned)

    def groupings(
        self, model: Model, cache: ImageCache, clients: Population
    ) -> dict[Source, Grouping]:
        if not self.columns:
            return {}
        shown = presentation_of(model.task, self.clients.outline.labelled)
        # The whole sources also have the groups that --limit has missed.
        sources = dict.fromkeys([*sources_of(clients.test), *clients.sources])
        found = {each: Grouping(cache.images(each), self.columns, shown, None) for each in sources}
        columns = list(dict.fromkeys(name for each in found.values() for name in each.columns))
        keys = dict.fromkeys(key for each in found.values() for key in each.keys)
        self.group_keys = sorted(keys, key=lambda key: columns.index(key[0]))
        values = repr([columns, *(each.sha256 for each in found.values())])
        self.audit_settings = self.audit_settings.replaced(
            group_by=columns, groups_sha256=hashlib.sha256(values.encode()).hexdigest()
        )
        return found

    def work(self) -> FederationReport:
        pooling = self.audit(weights_of(self.model), list(self.clients.test), self.state(), {})
        return federation_report(self, self.model, pooling)
