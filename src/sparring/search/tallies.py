"""An audit as named counts, which add up over batches, ranks and clients; and back to records."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from sparring.core.stats import Stats
from sparring.options.search import AuditSettings
from sparring.report.schema import STANDING, AttackTally, ClassTally, Cost, Result, Row
from sparring.report.stages import STAGES
from sparring.search.findings import NO_PROOFS
from sparring.search.querying import most_queries
from sparring.tasks.task import Task, metrics_of

_STEPS = [digit * 10**power for power in range(9) for digit in (1, 3)]  # of the curve of queries


def tallied(rows: Sequence[Row], eps: Sequence[float]) -> Stats:
    """`rows` has each image's row at each eps in turn, or with no eps its only one."""
    counts = Stats()
    for number, row in enumerate(rows):
        place = number % max(1, len(eps))
        if not place:
            clean = row.prediction == row.label
            counts.add({"samples": 1, f"class {row.label}/samples": 1})
            counts.add({"clean": 1, f"class {row.label}/clean": 1} if clean else {})
            counts["unanswered"] += row.prediction is None
        if eps:
            counts[f"{row.status}/{place}"] += 1
            if row.queries is not None:
                step = next((step for step in _STEPS if step >= row.queries), "more")
                counts.add({"queried": 1, f"broken within {step}/{place}": row.status == "broken"})
            counts[f"robust/{place}"] += row.status == "certified"  # which it includes
            counts[f"class {row.label}/robust {place}"] += row.status in STANDING
    return counts


def tried_proofs(counts: Stats, settings: AuditSettings) -> bool:
    """A model that cannot be bounded has no count of proofs, rather than one of 0."""
    return settings.certify and not any(name.startswith(NO_PROOFS) for name in counts)


def view(name: str | int) -> str:
    """The scope of a task's own stats on one version of the images: "clean", or an eps's place."""
    return f"task {name}"


def figures_in(counts: Stats, settings: AuditSettings, task: Task) -> dict[str, Any]:
    """The fields of an audit's record that its counts alone decide."""
    attacked = [counts.within(view(place)) for place in range(len(settings.eps))]
    return {
        "task": task.name,
        **verdicts_in(counts, settings, task),
        "attacks": _attacks(counts),
        **task.sections(counts.within(view("clean")), attacked),
    }


def verdicts_in(counts: Stats, settings: AuditSettings, task: Task) -> dict[str, Any]:
    """Those that a group of its images has too."""
    clean = counts.within(view("clean"))
    attacked = [counts.within(view(place)) for place in range(len(settings.eps))]

    def metrics(stats: Stats) -> dict[str, float]:
        """Empty where a resumed run's earlier chunks did not keep their stats."""
        return metrics_of(task, stats) if stats["images"] == counts["samples"] else {}

    return {
        "samples": counts["samples"],
        "clean": counts["clean"],
        "metrics": metrics(clean),
        "results": _results(counts, settings, task, list(map(metrics, attacked))),
    }


def _results(
    counts: Stats, settings: AuditSettings, task: Task, metrics: Sequence[dict[str, float]]
) -> list[Result]:
    def curve(place: int) -> list[tuple[int, int]]:
        most = most_queries(settings, task)
        steps = [step for step in _STEPS if step < most]
        broken = accumulate(counts[f"broken within {step}/{place}"] for step in steps)
        return [*zip(steps, broken, strict=True), (most, counts[f"broken/{place}"])]

    return [
        Result(
            norm=settings.norm,
            eps=eps,
            robust=counts[f"robust/{place}"],
            inconclusive=counts[f"inconclusive/{place}"],
            certified=counts[f"certified/{place}"] if tried_proofs(counts, settings) else None,
            broken=counts[f"broken/{place}"],
            broken_8bit=counts[f"8bit/{eps!r}"],
            broken_jpeg=counts[f"jpeg/{eps!r}"],
            metrics=metrics[place],
            broken_within=curve(place) if counts["queried"] else None,
        )
        for place, eps in enumerate(settings.eps)
    ]


def classes_in(counts: Stats, names: Mapping[int, str], levels: int) -> list[ClassTally]:
    return [
        ClassTally(
            label=label,
            name=names[label],
            samples=counts[f"class {label}/samples"],
            clean=counts[f"class {label}/clean"],
            robust=[counts[f"class {label}/robust {place}"] for place in range(levels)],
        )
        for label in sorted(names)
        if counts[f"class {label}/samples"]
    ]


def _attacks(counts: Stats) -> list[AttackTally]:
    keys = ("tried", "broken", "forward", "backward")
    return [
        AttackTally(name=name, description=text, **{key: counts[f"{name}/{key}"] for key in keys})
        for name, (_, text) in STAGES.items()
        if counts[f"{name}/forward"]
    ]


def cost_in(counts: Stats, seconds: float) -> Cost:
    forward, backward = (
        sum(counts[f"{name}/{key}"] for name in STAGES) for key in ("forward", "backward")
    )
    lent = {f"surrogate_{key}": counts[f"surrogate/{key}"] for key in ("forward", "backward")}
    return Cost(forward=forward, backward=backward, seconds=seconds, **lent)
