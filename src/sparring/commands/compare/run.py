"""`sparring.compare`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from sparring.commands.audit.record import Audit
from sparring.commands.audit.report import AuditReport
from sparring.commands.calls import with_keywords
from sparring.commands.compare.judging import with_verdict
from sparring.commands.compare.pairing import compare_reports, has_eps
from sparring.commands.compare.report import ComparisonReport
from sparring.commands.compare.settings import PairingOptions
from sparring.commands.train.report import TrainReport
from sparring.core.errors import InputError
from sparring.report.base import Report
from sparring.report.folder import has_model
from sparring.report.paths import without_paths
from sparring.report.policy import policy_in
from sparring.report.reading import read_report

Run = AuditReport | TrainReport | str | PathLike[str]


@with_keywords(PairingOptions)
def compare(options: PairingOptions) -> ComparisonReport:
    """Audits side by side, paired on the same images. The first is the baseline.

    Each is a run folder or a report; a training run stands for its final audit. A mapping gives
    them the names of its keys. A saved model that lacks the others' eps or images is audited.
    """
    runs, policy = options.runs, policy_in(options)
    if isinstance(runs, str | PathLike | Report) or len(runs) < 2:
        raise InputError("A comparison needs two or more runs. Name each run's folder.")
    if isinstance(runs, Mapping):
        names, runs = _distinct([without_paths(str(name)) for name in runs]), list(runs.values())
    else:
        names = _names(runs)
    opened = dict(zip(names, map(_opened, runs), strict=True))
    comparison = compare_reports(audits := _completed(opened, options), options.eps)
    return with_verdict(comparison, audits, policy) if policy else comparison


def _completed(
    runs: Mapping[str, AuditReport | TrainReport], options: PairingOptions
) -> dict[str, AuditReport]:
    """Each run's audit. One that cannot be paired with the last that attacked is done again."""
    trainings = {name: run for name, run in runs.items() if isinstance(run, TrainReport)}
    audits = {
        name: run.audited() if isinstance(run, TrainReport) else run for name, run in runs.items()
    }
    attacked = [each for each in audits.values() if any(each.levels)]
    tasks, norms = {each.task for each in audits.values()}, {a.settings.norm for a in attacked}
    if len(tasks) > 1 or len(norms) > 1:
        return audits  # to be refused
    every = sorted({eps for each in attacked for eps in each.levels if eps})
    shared = [eps for eps in every if all(has_eps(each, eps) for each in audits.values())]
    example = [*audits.values(), *attacked][-1]
    wanted = options.eps or shared or [eps for eps in example.levels if eps]
    digests = {row.digest for row in example.rows}

    def pairs(audit: AuditReport) -> bool:
        has_all = all(has_eps(audit, eps) for eps in wanted)
        return has_all and not digests.isdisjoint(row.digest for row in audit.rows)

    # A training has audited its starting weights, which are often those of the run before.
    starts = [each for run in trainings.values() if pairs(each := run.audited_before())]
    for name, audit in audits.items():
        if not wanted or pairs(audit):
            continue
        facts = audit.model.model_dump(exclude={"name"})
        known = [each for each in starts if each.model.model_dump(exclude={"name"}) == facts]
        folder = trainings[name].model_folder if name in trainings else Path(audit.model.name)
        if known:
            audits[name] = known[0]
        elif folder and has_model(folder):
            from sparring.commands.compare.completing import audited_like  # only this needs torch

            audits[name] = audited_like(name, audit, folder, example, wanted, options)
    return audits


def _opened(run: Run) -> AuditReport | TrainReport:
    def refusal(kind: str) -> str:
        if kind == "compare":
            return f"{run} is a comparison. Name the audits that it compares."
        if kind == "patch":
            return (
                "A patch run holds no audit to compare. To set models side by side under one "
                "patch, run `sparring patch` with --patch FILE and --others MODEL."
            )
        if kind.startswith("federate-"):
            return f"{run} is federated, so it has no images to pair. Name central audits."
        return f"{run} holds no audit. Name audits or training runs."

    kinds: list[type[AuditReport | TrainReport]] = [AuditReport, TrainReport]
    return read_report(run, kinds, refusal)


def _names(runs: Sequence[Run]) -> list[str]:
    """Short names where those differ; otherwise relative paths, and then numbers."""
    audits = [run.audit if isinstance(run, TrainReport) else run for run in runs]
    whole = [each.model.name if isinstance(each, Audit) else str(each) for each in audits]
    short = [Path(name.removesuffix("report.json")).resolve().name for name in whole]
    return _distinct(short, list(map(without_paths, whole)))


def _distinct(*choices: list[str]) -> list[str]:
    numbered = [f"{name} ({place})" for place, name in enumerate(choices[0], 1)]
    return next(names for names in (*choices, numbered) if len(set(names)) == len(names))
