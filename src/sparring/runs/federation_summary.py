"""From the clients' sums to the report."""

import time
from datetime import UTC, datetime
from typing import Any

from sparring.core.model import Model
from sparring.evaluation.findings import findings_in
from sparring.evaluation.tallies import attacks_in, classes_in, cost_in, results_in, tried_proofs
from sparring.federation.pooling import Pooling, pooled_mean
from sparring.report import FederationReport
from sparring.report.federation_schema import StrategyResult
from sparring.report.ranking import clearly_worst, spread_of
from sparring.report.schema import Audit, DataFacts, Finding
from sparring.report.text import counted, short_name
from sparring.runs.federating import Session
from sparring.runs.summary import accuracy_notes, model_facts, package_versions


def federation_report(run: Session, model: Model, pooling: Pooling, **own: Any) -> FederationReport:
    """`own` are the fields that only one of the commands fills."""
    if not tried_proofs(pooling.counts, run.job.audit):
        pooling.drop_proofs()
    pooled, place = _pooled(run, model, pooling), {name: n for n, name in enumerate(run.test)}
    order = sorted(range(len(pooling.clients)), key=lambda at: place[pooling.clients[at].id])
    clients = [pooling.clients[at] for at in order]
    names = own["personalize"].names if "personalize" in own else []
    warnings = list(pooled.warnings)
    if failed := list(dict.fromkeys(each.id for each in run.server.failed)):
        some = ", ".join(f"'{short_name(name)}'" for name in failed[:5]) + ", ..." * (
            len(failed) > 5
        )
        message = (
            f"{counted(len(failed), 'client')} failed at least once, and were left out then: "
            f"{some}. The figures say nothing of a client that was not audited."
        )
        warnings.insert(0, Finding(code="clients-failed", message=message))
    blank: dict[str, Any] = {
        "rounds": [],
        "resumed_from_round": None,
        "training": None,
        "personalize": None,
    }
    return FederationReport(
        kind=run.job.kind,
        pooled=pooled,
        clients=clients,
        failed=run.server.failed,
        worst=clearly_worst(clients),
        spread=spread_of(clients),
        loss=pooled_mean(clients, None),
        metrics={name: pooled_mean(clients, name) for name in clients[0].metrics},
        strategies=[
            StrategyResult(name=name, clients=[pooling.outcomes[at][number] for at in order])
            for number, name in enumerate(names)
        ],
        warnings=warnings,
        settings=run.job.settings,
        plan=run.plan_hash,
        command=run.job.command,
        **blank | own,
    )


def _pooled(run: Session, model: Model, pooling: Pooling) -> Audit:
    counts, settings, labelled = pooling.counts, run.job.audit, run.outline.labelled
    counts["self-checks/forward"] += model.probe_passes
    samples, clean = counts["samples"], counts["clean"]
    notes = [*accuracy_notes(model, labelled, samples, clean), *model.notes, *run.notes]
    if counts["skipped"] and "skipped-images" not in dict(notes):
        notes.append(
            ("skipped-images", f"Left out: {counted(counts['skipped'], 'damaged image')}.")
        )
    return Audit(
        samples=samples,
        clean=clean,
        results=results_in(counts, settings),
        cost=cost_in(counts, time.monotonic() - run.started),
        warnings=[
            *findings_in(counts, clean),
            *(Finding(code=code, message=message) for code, message in dict.fromkeys(notes)),
        ],
        attacks=attacks_in(counts),
        classes=classes_in(counts, dict(enumerate(model.classes.names)), len(settings.eps)),
        model=model_facts(model),
        data=DataFacts(
            name=run.clients.name,
            sha256=pooling.sha256,
            available=sum(run.test.values()),
            skipped=counts["skipped"],
            labelled=labelled,
        ),
        settings=settings,
        command=None,
        versions=package_versions(),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
    )
