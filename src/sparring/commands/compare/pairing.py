"""Comparing audits image by image, on the images and the eps that they share."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields

from sparring.commands.audit.report import AuditReport
from sparring.commands.compare.record import ComparedRun, Difference, PairedRow
from sparring.commands.compare.report import ComparisonReport
from sparring.core.errors import InputError
from sparring.report.intervals import paired_interval
from sparring.report.schema import STANDING, Finding, GalleryItem, Row
from sparring.report.text import counted, format_eps, short_name
from sparring.report.wording import NORM_NAMES

_PICTURES = 3  # of each run
_AS_IN_THE_RUN = ("samples", "model", "data", "settings", "command", "versions", "created")

ImageKey = tuple[str, int]  # the digest, and how many copies of the image came before


@dataclass(frozen=True)
class _Side:
    """A run cut down to what is shared."""

    name: str
    report: AuditReport
    rows: list[list[Row]]  # shared eps x paired image

    def correct(self) -> list[bool]:
        return [row.prediction == row.label for row in self.rows[0]]

    def standing(self, position: int) -> list[bool]:
        return [row.status in STANDING for row in self.rows[position]]

    def counts(self, *statuses: str) -> list[int]:
        return [sum(row.status in statuses for row in rows) for rows in self.rows]

    def summary(self) -> ComparedRun:
        report, own = self.report, [result.eps for result in self.report.results]
        levels = [own.index(rows[0].eps) for rows in self.rows]
        return ComparedRun(
            name=self.name,
            clean=sum(self.correct()),
            robust=self.counts(*STANDING),
            inconclusive=self.counts("inconclusive"),
            certified=None if report.results[0].certified is None else self.counts("certified"),
            attacked_metrics=[report.results[level].metrics for level in levels],
            **report.task_fields(levels),
            **{name: getattr(report, name) for name in _AS_IN_THE_RUN},
        )


def compare_reports(
    reports: Mapping[str, AuditReport], asked: Sequence[float] = ()
) -> ComparisonReport:
    """Set audits side by side. The keys are their names, and the first is the baseline."""
    _check_comparable(reports)
    shared_eps = _shared_eps(reports, asked)
    sides = _pair(reports, shared_eps)
    baseline = sides[0]
    differences = []
    for side in sides[1:]:
        differences.append(_difference(side.name, None, baseline.correct(), side.correct()))
        differences += [
            _difference(side.name, eps, baseline.standing(position), side.standing(position))
            for position, eps in enumerate(shared_eps)
        ]
    return ComparisonReport(
        samples=len(baseline.rows[0]),
        norm=baseline.report.settings.norm,
        eps=shared_eps,
        runs=[side.summary() for side in sides],
        differences=differences,
        warnings=[*_mismatches(sides), *_doubts(sides)],
        rows=list(_paired_rows(sides)),
        gallery={side.name: shown for side in sides if (shown := _gallery(side, shared_eps))},
    )


def _check_comparable(reports: Mapping[str, AuditReport]) -> None:
    if len(reports) < 2:
        raise InputError(f"A comparison needs two runs or more, and got {len(reports)}.")
    for name, report in reports.items():
        if not isinstance(report, AuditReport):
            raise InputError(f"{short_name(name)} is not an audit. Compare the runs of audits.")
        if not report.rows or not all(row.digest for row in report.rows):
            raise InputError(
                f"{short_name(name)} has no image digests to pair by. Run its audit again."
            )
        if not report.results:
            raise InputError(f"{short_name(name)} has no eps to compare at. Audit with --eps.")
    kinds = {name: short_name(report.task) for name, report in reports.items()}
    if len(set(kinds.values())) > 1:
        raise InputError(f"The runs audit unlike models ({_each(kinds)}). Compare one task.")
    norms = {name: NORM_NAMES[report.settings.norm] for name, report in reports.items()}
    if len(set(norms.values())) > 1:
        raise InputError(f"The runs use different norms ({_each(norms)}). Audit with one --norm.")


def _same_eps(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-6)  # 8/255, and the same typed as a decimal


def has_eps(report: AuditReport, eps: float) -> bool:
    return any(_same_eps(eps, own.eps) for own in report.results)


def _shared_eps(reports: Mapping[str, AuditReport], asked: Sequence[float]) -> list[float]:
    tried = asked or [result.eps for result in next(iter(reports.values())).results]
    shared = [eps for eps in tried if all(has_eps(report, eps) for report in reports.values())]
    if not shared or len(shared) < len(asked):
        listed = {
            name: ", ".join(format_eps(result.eps, result.norm) for result in report.results)
            for name, report in reports.items()
        }
        lack = "do not all have that --eps" if asked else "share no eps"
        raise InputError(f"The runs {lack} ({_each(listed)}). Audit with the same --eps.")
    return shared


def _rows_by_image(report: AuditReport, eps: float) -> dict[ImageKey, Row]:
    own = min((result.eps for result in report.results), key=lambda own: abs(own - eps))
    seen: Counter[str] = Counter()
    keyed = {}
    for row in sorted((row for row in report.rows if row.eps == own), key=lambda row: row.index):
        keyed[row.digest, seen[row.digest]] = row
        seen[row.digest] += 1
    return keyed


def _pair(reports: Mapping[str, AuditReport], shared_eps: Sequence[float]) -> list[_Side]:
    tables = {
        name: [_rows_by_image(report, eps) for eps in shared_eps]
        for name, report in reports.items()
    }
    first, *others = [table for per_eps in tables.values() for table in per_eps]
    common = [key for key in first if all(key in table for table in others)]
    if not common:
        raise InputError(
            "The runs have no image in common. Audit the same data, with one --limit and --seed."
        )
    return [
        _Side(name, reports[name], [[table[key] for key in common] for table in per_eps])
        for name, per_eps in tables.items()
    ]


def _difference(run: str, eps: float | None, before: list[bool], after: list[bool]) -> Difference:
    outcomes = Counter(zip(before, after, strict=True))
    gained, lost = outcomes[False, True], outcomes[True, False]
    bounds = paired_interval(gained, lost, len(before))
    return Difference(run=run, eps=eps, gained=gained, lost=lost, interval=bounds)


def _paired_rows(sides: Sequence[_Side]) -> Iterator[PairedRow]:
    described = [field.name for field in fields(PairedRow)[:-1]]
    for per_side in zip(*(side.rows for side in sides), strict=True):
        for rows in zip(*per_side, strict=True):
            first = {name: getattr(rows[0], name) for name in described}
            yield PairedRow(**first, statuses=tuple(row.status for row in rows))


def _gallery(side: _Side, shared_eps: Sequence[float]) -> list[GalleryItem]:
    """A few of a run's pictures: those of paired images at a shared eps first."""
    paired = {row.index for row in side.rows[0]}

    def is_shared(item: GalleryItem) -> bool:
        return item.index in paired and any(_same_eps(item.eps, eps) for eps in shared_eps)

    return sorted(side.report.gallery, key=is_shared, reverse=True)[:_PICTURES]


def _mismatches(sides: Sequence[_Side]) -> Iterator[Finding]:
    """Ways in which the runs did not ask the same question."""
    paired = len(sides[0].rows[0])
    if any(side.report.samples != paired for side in sides):
        sizes = _each({side.name: f"{side.report.samples:,}" for side in sides})
        has_metrics = bool(sides[0].report.presentation.shown(sides[0].report.metrics))
        but = " But the metrics are on each run's own." * has_metrics
        yield Finding(
            code="different-images",
            message=f"The runs audited different images ({sizes}). "
            f"Every figure here is for the {counted(paired, 'image')} common to all.{but}",
        )
    asked = {side.name: _questions(side.report) for side in sides}
    for kind in asked[sides[0].name]:
        if len(set((values := {name: own[kind] for name, own in asked.items()}).values())) > 1:
            message = (
                f"The runs had different {kind} ({_each(values)}), so 'robust' does not mean the "
                "same in each. A model that was attacked less may only look more robust."
            )
            yield Finding(code=f"different-{kind}", message=message)
    per_image = zip(*(side.rows[0] for side in sides), strict=True)
    relabelled = sum(len({row.label for row in rows}) > 1 for rows in per_image)
    if relabelled or len({side.report.data.labelled for side in sides}) > 1:
        cause = "Only some of the runs had labels"
        if relabelled:
            cause = f"The runs disagree on the label of {counted(relabelled, 'image')}"
        yield Finding(
            code="different-labels",
            message=f"{cause}, so 'right' does not mean the same in each run.",
        )


def _questions(report: AuditReport) -> dict[str, str]:
    settings = report.settings
    return {
        "efforts": settings.effort,
        "targets": "none" if settings.target is None else f"class {settings.target}",
        "goals": report.presentation.question() or settings.task or "",
    }


def _doubts(sides: Sequence[_Side]) -> Iterator[Finding]:
    """What each run left unsettled, and its own warnings under their own codes."""
    for side in sides:
        name = short_name(side.name)
        if unsettled := max(side.counts("inconclusive")):
            yield Finding(
                code="inconclusive",
                message=f"{name} left up to {counted(unsettled, 'image')} inconclusive. They do "
                "not count as robust, so a difference may come from the audit and not the model.",
            )
        for warning in side.report.warnings:
            yield Finding(code=warning.code, message=f"{name}: {warning.message}")


def _each(values: Mapping[str, str]) -> str:
    return "; ".join(f"{short_name(name)}: {value}" for name, value in values.items())
