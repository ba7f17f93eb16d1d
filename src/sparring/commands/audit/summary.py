"""Adding up an audit's parts into its report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparring.commands.audit.chunks import GALLERY_SIZE, Auditing
from sparring.commands.audit.journal import Part
from sparring.commands.audit.report import AuditReport
from sparring.commands.facts import data_facts, input_warnings, model_facts, provenance
from sparring.core.model import Model
from sparring.core.stats import Stats
from sparring.report.gates import leak_warnings
from sparring.report.schema import CorruptionTally, Finding, Row, SmallestPerturbations, WorstPose
from sparring.report.text import counted
from sparring.search.findings import findings_in
from sparring.search.smoothed import smoothed_in, smoothing_warnings
from sparring.search.tallies import classes_in, cost_in, figures_in, tallied, view
from sparring.tasks.task import Task, metrics_of
from sparring.threats.corruptions import CORRUPTIONS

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
    skipped, poses = dict(images.skipped), len(auditor.poses)
    for part in parts:
        counts.add(part.counts)
        skipped |= part.skipped
    rows = sorted((row for part in parts for row in part.rows), key=lambda r: (r.index, r.eps))
    if not settings.eps:  # no attack was withstood
        rows = [replace(row, status="correct") if row.status == "robust" else row for row in rows]
    samples = rows[:: max(1, len(settings.eps))]
    counts.add(tallied(rows, settings.eps))
    correct = [row for row in samples if row.prediction == row.label]

    copies = sum(row.digest in model.trained_on for row in samples)
    warnings = [*leak_warnings(copies, len(samples)), *findings_in(counts, len(correct))]
    unfinished = [name for name in _MEASURES if counts[f"unfinished/{name}"]]
    if names := " or ".join(_MEASURES[name] for name in unfinished):
        message = f"The time limit left no figures for {names}. --resume goes on from here."
        warnings.insert(0, Finding(code="time-limit", message=message))
    minimal = settings.minimal and "smallest" not in unfinished
    corruptions = settings.corruptions and "corruptions" not in unfinished
    if unreached := len(images) - sum(len(part.indices) for part in parts):
        message = (
            f"The time limit ended the run before it reached {counted(unreached, 'image')} of "
            f"{len(images):,}. The figures are for a random sample. --resume goes on from here."
        )
        warnings.insert(0, Finding(code="cut-short", message=message))
    if minimal and (missing := sum(row.smallest is None for row in correct)):
        message = (
            f"No perturbation of any size was found for {counted(missing, 'image')}. That is a "
            "failure of the attack: the curve of smallest perturbations is too high by as many."
        )
        warnings.append(Finding(code="smallest-not-found", message=message))
    smoothed = None if "smoothing" in unfinished else smoothed_in(samples, settings)
    warnings += smoothing_warnings(smoothed, len(correct))
    warnings += input_warnings(model, images, skipped, len(samples), len(correct))

    worst_pose = WorstPose(
        rotate=settings.rotate,
        shift=settings.shift,
        poses=poses,
        robust=sum(not row.pose for row in correct),
    )
    gallery = {(item.eps, item.index): item for part in parts for item in part.gallery}
    return AuditReport(
        **figures_in(counts, settings, auditor.task),
        cost=cost_in(counts, seconds),
        warnings=warnings,
        classes=classes_in(counts, {r.label: r.label_name for r in samples}, len(settings.eps)),
        smallest=_smallest(correct) if minimal else None,
        pose=worst_pose if poses and "poses" not in unfinished else None,
        corruptions=_corruptions(counts, auditor.task) if corruptions else None,
        smoothed=smoothed,
        model=model_facts(model),
        data=data_facts(images, fingerprint, skipped=len(skipped), trained_on=copies),
        settings=settings,
        command=command,
        **provenance(),
        rows=rows,
        gallery=list(gallery.values())[:GALLERY_SIZE],
        examples_folder=auditing.examples_folder,
    )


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


def _corruptions(counts: Stats, task: Task) -> list[CorruptionTally]:
    return [
        CorruptionTally(
            name=name,
            correct=[counts[f"correct {name}/{place}"] for place in range(len(corruption.levels))],
            metrics=[
                metrics_of(task, counts.within(view(f"{name} {place}")))
                for place in range(len(corruption.levels))
            ],
        )
        for name, corruption in CORRUPTIONS.items()
    ]
