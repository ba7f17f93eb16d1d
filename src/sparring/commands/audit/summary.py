"""Adding up an audit's parts into its report."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparring.commands.audit.chunks import GALLERY_SIZE, Auditing
from sparring.commands.audit.grouping import WHOLE, Folds, Grouping, Key, group_in
from sparring.commands.audit.groups import with_groups
from sparring.commands.audit.journal import Part
from sparring.commands.audit.report import AuditReport
from sparring.commands.facts import data_facts, input_warnings, model_facts, provenance
from sparring.commands.gating import presentation_of
from sparring.core.model import Model
from sparring.core.stats import Stats
from sparring.report.gates import leak_warnings
from sparring.report.schema import (
    CorruptionTally,
    Finding,
    Group,
    Row,
    SmallestPerturbations,
    WorstPose,
    rows_by_group,
)
from sparring.report.text import counted
from sparring.search.auditor import Auditor
from sparring.search.findings import findings_in
from sparring.search.smoothed import smoothed_in, smoothing_warnings
from sparring.search.tallies import classes_in, cost_in, figures_in, tallied, view
from sparring.tasks.task import Task, metrics_of
from sparring.threats.corruptions import STRENGTHS, corruption_names

_CURVE_POINTS = 200
_MEASURES = {
    "smallest": "--minimal",
    "poses": "the worst pose",
    "corruptions": "--corruptions",
    "smoothing": "--smooth",
}


def summarise(
    parts: Sequence[Part],
    auditing: Auditing,
    *,
    model: Model,
    fingerprint: str,
    seconds: float,
    command: str | None,
) -> AuditReport:
    auditor, images, settings = auditing.auditor, auditing.images, auditing.auditor.settings
    counts = Stats({"self-checks/forward": model.probe_passes})
    skipped = dict(images.skipped)
    for part in parts:
        counts.add(part.counts)
        skipped |= part.skipped
    rows = sorted((row for part in parts for row in part.rows), key=lambda r: (r.index, r.eps))
    if not settings.eps:  # no attack was withstood
        rows = [replace(row, status="correct") if row.status == "robust" else row for row in rows]
    if presentation_of(auditor.task, labelled=True).has_classes:
        rows = [_with_names(row, auditor.task) for row in rows]
    samples = rows[:: max(1, len(settings.eps))]
    counts.add(tallied(rows, settings.eps))
    correct = [row for row in samples if row.prediction == row.label]

    copies = sum(row.digest in model.trained_on for row in samples)
    warnings = [*leak_warnings(copies, len(samples)), *findings_in(counts, len(correct))]
    unfinished = [name for name in _MEASURES if counts[f"unfinished/{name}"]]
    if names := " or ".join(_MEASURES[name] for name in unfinished):
        message = f"The time limit left no figures for {names}. --resume goes on from here."
        warnings.insert(0, Finding(code="time-limit", message=message))
    if unreached := len(images) - sum(len(part.indices) for part in parts):
        message = (
            f"The time limit ended the run before it reached {counted(unreached, 'image')} of "
            f"{len(images):,}. The figures are for a random sample. --resume goes on from here."
        )
        warnings.insert(0, Finding(code="cut-short", message=message))
    measures = _measures(auditor, counts, samples, unfinished)
    if measures["smallest"] and (missing := len(correct) - measures["smallest"].found):
        message = (
            f"No perturbation of any size was found for {counted(missing, 'image')}. That is a "
            "failure of the attack: the curve of smallest perturbations is too high by as many."
        )
        warnings.append(Finding(code="smallest-not-found", message=message))
    warnings += smoothing_warnings(measures["smoothed"], len(correct))
    warnings += input_warnings(model, images, skipped, len(samples), len(correct))

    gallery = {(item.eps, item.index): item for part in parts for item in part.gallery}
    report = AuditReport(
        **figures_in(counts, settings, auditor.task),
        cost=cost_in(counts, seconds),
        warnings=warnings,
        classes=classes_in(counts, {r.label: r.label_name for r in samples}, len(settings.eps)),
        **measures,
        model=model_facts(model),
        data=data_facts(images, fingerprint, skipped=len(skipped), trained_on=copies),
        settings=settings,
        command=command,
        **provenance(),
        rows=rows,
        gallery=list(gallery.values())[:GALLERY_SIZE],
        examples_folder=auditing.examples_folder,
    )
    if auditing.grouping is None:
        return report
    return _grouped(report, auditing.grouping, auditor, counts, skipped, unfinished)


def _with_names(row: Row, task: Task) -> Row:
    clean, attacked = (
        None if answer is None else task.answer_name(answer)
        for answer in (row.prediction, row.fooled_as)
    )
    return replace(row, prediction_name=clean, fooled_as_name=attacked)


def _grouped(
    report: AuditReport,
    grouping: Grouping,
    auditor: Auditor,
    counts: Stats,
    skipped: Iterable[int],
    unfinished: Sequence[str],
) -> AuditReport:
    """And with the standard errors of its metrics."""
    settings, task, folds = report.settings, auditor.task, Folds(counts)
    unread = Counter(key for index in skipped for key in grouping.of(index, None).items())
    rows, groups = rows_by_group(report.rows), []

    def errors(key: Key, own: Group | AuditReport) -> dict[str, Any]:
        views = ("clean", *range(len(own.results)))
        clean, *attacked = (folds.errors(key, task, name, own.samples) for name in views)
        pairs = zip(own.results, attacked, strict=True)
        return {"errors": clean, "results": [r.model_copy(update={"errors": e}) for r, e in pairs]}

    keys = dict.fromkeys([*grouping.keys, *rows])
    for key in sorted(keys, key=lambda key: grouping.columns.index(key[0])):
        own = folds.total(key).add(tallied(rows[key], settings.eps))
        samples = rows[key][:: max(1, len(settings.eps))]
        group = group_in(
            *(own, key, report, task),
            **_measures(auditor, own, samples, unfinished),
            skipped=unread[key] + unread[key[0], None],  # whose class is not known
            trained_on=sum(row.digest in auditor.model.trained_on for row in samples),
        )
        groups.append(group.model_copy(update=errors(key, group)))
    return with_groups(report.model_copy(update=errors(WHOLE, report)), groups)


def _measures(
    auditor: Auditor, counts: Stats, samples: Sequence[Row], unfinished: Sequence[str]
) -> dict[str, Any]:
    """The figures beside those at each eps, from one row of each image."""
    settings, poses = auditor.settings, len(auditor.poses)
    correct = [row for row in samples if row.prediction == row.label]
    held = sum(not row.pose for row in correct)
    pose = WorstPose(rotate=settings.rotate, shift=settings.shift, poses=poses, robust=held)
    minimal = settings.minimal and "smallest" not in unfinished
    corrupted = settings.corruptions and "corruptions" not in unfinished
    return {
        "smallest": _smallest(correct) if minimal else None,
        "pose": pose if poses and "poses" not in unfinished else None,
        "corruptions": _corruptions(counts, auditor) if corrupted else None,
        "smoothed": None if "smoothing" in unfinished else smoothed_in(samples, settings),
    }


def _smallest(correct: list[Row]) -> SmallestPerturbations:
    distances = sorted(row.smallest for row in correct if row.smallest is not None)
    # Of equal distances the last is kept, so each point counts the images standing past it.
    curve = list({eps: len(correct) - fallen for fallen, eps in enumerate(distances, 1)}.items())
    shown = np.unique(np.linspace(0, len(curve) - 1, min(len(curve), _CURVE_POINTS)).round())
    middle = (len(correct) - 1) // 2
    return SmallestPerturbations(
        found=len(distances),
        median=distances[middle] if 0 <= middle < len(distances) else None,
        curve=[curve[int(place)] for place in shown],
    )


def _corruptions(counts: Stats, auditor: Auditor) -> list[CorruptionTally]:
    return [
        CorruptionTally(
            name=name,
            correct=[counts[f"correct {name}/{place}"] for place in range(STRENGTHS)],
            metrics=[
                metrics_of(auditor.task, counts.within(view(f"{name} {place}")))
                for place in range(STRENGTHS)
            ],
        )
        for name in corruption_names(auditor.settings.imagenet_c)
    ]
