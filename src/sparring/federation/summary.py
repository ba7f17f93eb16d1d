"""From the clients' sums to the report."""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from sparring.commands.audit.grouping import Key, group_in, scope_of
from sparring.commands.audit.groups import with_groups
from sparring.commands.audit.record import Audit
from sparring.commands.facts import accuracy_notes, as_findings, model_facts, provenance
from sparring.core.model import Model
from sparring.core.stats import Stats
from sparring.federation.clients.participants import require_reportable
from sparring.federation.disclosure import (
    FLOOR,
    pooled_mean,
    rows_of,
    without_rare_classes,
    without_rare_losses,
)
from sparring.federation.ranking import clearly_worst, spread_of
from sparring.federation.record import Failure, StrategyResult
from sparring.federation.report import FederationReport
from sparring.federation.run import FederatedRun
from sparring.federation.server.pooling import Pooling
from sparring.report.gates import leak_warnings
from sparring.report.schema import DataFacts, Finding
from sparring.report.text import counted, short_name
from sparring.search.findings import findings_in
from sparring.search.tallies import classes_in, cost_in, figures_in, tried_proofs, view


def federation_report(
    run: FederatedRun[Any], model: Model, pooling: Pooling, **own: Any
) -> FederationReport:
    """`own` are the fields that only one of the commands fills."""
    require_reportable(pooling.counts["samples"])
    if not tried_proofs(pooling.counts, run.audit_settings):
        pooling.drop_proofs()
    pooled = _grouped(_pooled(run, model, pooling), run.group_keys, model, pooling.counts)
    place = {name: number for number, name in enumerate(run.clients.test)}
    order = sorted(range(len(pooling.clients)), key=lambda at: place[pooling.clients[at].id])
    clients = rows_of([pooling.clients[at] for at in order])
    names = own["personalize"].names if "personalize" in own else []
    outcomes = [[pooling.outcomes[at][number] for at in order] for number in range(len(names))]
    warnings = [*_left_out(run.server.failed), *pooled.warnings]
    own["rounds"] = without_rare_losses(own.get("rounds", []))
    return FederationReport(
        kind=run.kind,
        pooled=pooled,
        clients=clients,
        failed=run.server.failed,
        worst=clearly_worst(clients),
        spread=spread_of(clients),
        loss=pooled_mean(clients, None),
        metrics={name: pooled_mean(clients, name) for name in clients[0].metrics},
        strategies=[
            StrategyResult(name=name, clients=rows_of(each))
            for name, each in zip(names, outcomes, strict=True)
        ],
        warnings=warnings,
        settings=run.settings,
        plan=run.plan_hash,
        command=run.command(),
        **dict.fromkeys(("resumed_from_round", "training", "personalize")) | own,
    )


def _grouped(pooled: Audit, keys: Sequence[Key], model: Model, counts: Stats) -> Audit:
    """A column's groups all go or none, as one group's figures are the total less the others'."""
    task, groups = model.task.aimed(pooled.settings), []
    doubts = pooled.data.model_dump(include={"skipped", "trained_on"})  # which may be any group's
    for column, every in groupby(keys, lambda key: key[0]):
        parts = ((counts.within(view(scope_of(key))), key) for key in every)
        own = [group_in(*each, pooled, task, **doubts) for each in parts]
        sizes = [each.samples for each in own if each.samples]
        if sum(sizes) == pooled.samples and min(sizes) >= FLOOR:
            groups += own
            continue
        message = (
            f"There are no figures by {short_name(column)}, as each group must have {FLOOR} images "
            "or more, and each image a known group. Join the small groups, in another column."
        )
        warnings = [*pooled.warnings, Finding(code="groups-withheld", message=message)]
        pooled = pooled.model_copy(update={"warnings": warnings})
    return with_groups(pooled, groups)


def _left_out(failures: Sequence[Failure]) -> Iterator[Finding]:
    for code, is_withheld, what in (
        ("clients-failed", False, "failed at least once, and were left out then"),
        ("clients-withheld", True, "had too few images, and withheld all figures on them"),
    ):
        names = list(dict.fromkeys(each.id for each in failures if each.is_withheld == is_withheld))
        if names:
            some = ", ".join([f"'{short_name(n)}'" for n in names[:5]] + ["..."] * (len(names) > 5))
            message = (
                f"{counted(len(names), 'client')} {what}: {some}. The figures say nothing of a "
                "client that was not audited."
            )
            yield Finding(code=code, message=message)


def _pooled(run: FederatedRun[Any], model: Model, pooling: Pooling) -> Audit:
    counts, settings, labelled = pooling.counts, run.audit_settings, run.clients.outline.labelled
    counts["self-checks/forward"] += model.probe_passes
    samples, clean = counts["samples"], counts["clean"]
    notes = [*accuracy_notes(model, labelled, samples, clean), *model.notes, *run.notes]
    if counts["skipped"] and "skipped-images" not in dict(notes):
        notes.append(
            ("skipped-images", f"Left out: {counted(counts['skipped'], 'damaged image')}.")
        )
    by_class = Stats(without_rare_classes(counts, FLOOR))
    task = model.task.aimed(settings)
    names = {mark: task.mark_name(mark) for mark in range(max(len(model.classes), 2))}
    return Audit(
        **figures_in(counts, settings, task),
        cost=cost_in(counts, time.monotonic() - run.started),
        warnings=[
            *leak_warnings(counts["trained on"], samples),
            *findings_in(counts, clean),
            *as_findings(dict.fromkeys(notes)),
        ],
        classes=classes_in(by_class, names, len(settings.eps)),
        model=model_facts(model),
        data=DataFacts(
            name=run.clients.held_by.name,
            sha256=pooling.sha256,
            available=sum(run.clients.test.values()),
            skipped=counts["skipped"],
            labelled=labelled,
            no_labels=run.clients.outline.no_labels,
            trained_on=counts["trained on"],
        ),
        settings=settings,
        command=None,
        **provenance(),
    )
