"""The tables and lines that the terminal shows under each kind of report's headline."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from sparring.commands.audit.detection_page import attacked_scores
from sparring.commands.audit.proof_wording import bracket_lines, smoothing_statement
from sparring.commands.audit.record import Audit
from sparring.commands.audit.report import AuditReport
from sparring.commands.audit.wording import attacked_results
from sparring.commands.compare.page import compared_scores
from sparring.commands.compare.report import ComparisonReport
from sparring.commands.predict.page import commonest_answers
from sparring.commands.predict.report import PredictionReport
from sparring.commands.train.page import changes, pipeline_summary
from sparring.commands.train.report import TrainReport
from sparring.federation.page import attack_names, effects
from sparring.federation.ranking import by_evidence
from sparring.federation.report import FederationReport
from sparring.patches.page import patched_scores
from sparring.patches.report import PatchReport
from sparring.report.intervals import interval
from sparring.report.schema import Cost, ModelFacts
from sparring.report.text import (
    counted,
    format_eps,
    format_points,
    format_precision,
    percent,
    percent_of_area,
    printable,
    short_name,
)
from sparring.report.wording import NORM_NAMES
from sparring.reports import AnyReport
from sparring.tasks.detection.record import BoxScores, Detection

_CLASSES_SHOWN, _CLIENTS_SHOWN = 10, 5
_UPPER_BOUND = "Attacks give an upper bound: a stronger one can only find more."


def summary(report: AnyReport) -> Iterable[Table | str]:
    if isinstance(report, AuditReport):
        return _audit(report)
    if isinstance(report, TrainReport):
        return _training(report)
    if isinstance(report, FederationReport):
        return _federation(report)
    if isinstance(report, PatchReport):
        return _patch(report)
    if isinstance(report, PredictionReport):
        return _prediction(report)
    return _comparison(report)


def _audit(report: Audit) -> Iterator[Table | str]:
    total = report.samples
    if report.detection:
        yield from _boxes(report.detection, attacked_scores(report))
    table = _table(
        *(("Images", "Hold") if report.detection else ("", "Right")),
        "Share",
        "95% interval",
        "Inconclusive",
    )
    table.add_row("No attack", *_figures(report.clean, total))
    for result in report.results:
        if result.eps:
            name = f"{NORM_NAMES[result.norm]} {format_eps(result.eps, result.norm)}"
            table.add_row(name, *_figures(result.robust, total), f"{result.inconclusive:,}")
            if result.certified is not None:
                table.add_row("  of which proved", *_figures(result.certified, total))
    if report.pose:
        table.add_row("Worst pose", *_figures(report.pose.robust, total))
    for tally in report.corruptions or ():
        table.add_row(f"Strongest {tally.name}", *_figures(tally.correct[-1], total))
    yield table
    if report.detection:
        yield "An image holds if it has a found object (or none to find), until the goal is met."
    if report.smallest and report.smallest.median is not None:
        median = format_eps(report.smallest.median, report.settings.norm)
        yield (f"Median smallest perturbation: {median}")
    yield from _smoothed(report)

    yield from _input_and_cost(report.model, report.cost)
    if report.results or report.smallest or report.pose:
        yield from bracket_lines(report) or [_UPPER_BOUND]


def _boxes(
    detection: Detection, views: Sequence[tuple[str, BoxScores]], title: str = ""
) -> Iterator[Table | str]:
    table = _table(printable(title), "AP50", "AP75", "AP", "Objects found", "False boxes", "Sigma")
    for name, scores in (("No attack", detection.clean), *views):
        precisions = map(format_precision, (scores.ap50, scores.ap75, scores.ap))
        sigma = "" if scores.sigma_ratio is None else f"x{scores.sigma_ratio:.2f}"
        found = f"{scores.found:,} of {detection.objects:,}"
        table.add_row(name, *precisions, found, f"{scores.false_boxes:,}", sigma)
    yield table


def _smoothed(report: Audit) -> Iterator[Table | str]:
    if smoothed := report.smoothed:
        table = _table("Smoothed classifier", "Images", "Share", "95% interval")
        table.add_row("Abstains", *_figures(smoothed.abstained, report.samples))
        table.add_row("Right", *_figures(smoothed.correct, report.samples))
        for radius, count in zip(smoothed.radii, smoothed.certified, strict=True):
            name = f"Certified at L2 {format_eps(radius, 'l2')}"
            table.add_row(name, *_figures(count, report.samples))
        yield table
        yield smoothing_statement(report)


def _input_and_cost(model: ModelFacts, cost: Cost) -> Iterator[str]:
    scaling = [
        f"{name} {values}" for name, values in (("mean", model.mean), ("std", model.std)) if values
    ]
    shape = " x ".join(map(str, (model.channels, *model.size)))
    yield (f"Input: {shape} in [0, 1], {', '.join(scaling) or 'not normalised further'}")
    yield (
        f"Cost: {cost.forward:,} forward and {cost.backward:,} backward passes "
        f"in {duration(cost.seconds)}"
    )


def _training(report: TrainReport) -> Iterator[Table | str]:
    table = _table("", "Before", "95% interval", "After", "95% interval")
    for change in changes(report):
        name = f"{NORM_NAMES[change.norm]} {format_eps(change.eps, change.norm)}"
        cells = [
            cell
            for side in (change.before, change.after)
            for cell in _figures(side.count, side.total)[1:]
        ]
        table.add_row(name if change.eps else "No attack", *cells)
    for title, audit in (("Before", report.before), ("After", report.audit)):
        if audit.detection:
            yield from _boxes(audit.detection, attacked_scores(audit), title)
    if not report.audit.detection:
        yield table
    start = report.resumed_from_step
    resumed = f", resumed from step {start:,}" if start else ""
    yield (
        f"Training: {counted(report.steps, 'step')} at {report.images_per_second:,.0f} images a "
        f"second, {duration(report.seconds)} in all{resumed}"
    )
    if report.pipeline:
        yield f"Pipeline: {pipeline_summary(report.pipeline)}"
    if report.kept_step != report.steps:
        yield f"The saved weights are those of step {report.kept_step:,}."
    yield from _smoothed(report.audit)
    if attacked_results(report.audit):
        yield from bracket_lines(report.audit) or [_UPPER_BOUND]


def _federation(report: FederationReport) -> Iterator[Table | str]:
    if report.strategies:
        table = _table("Strategy", "Attack", "Right", "Change (95% interval)", "Gain", "Lose")
        for each in (each for own in report.strategies for each in effects(report, own)):
            low, high = map(format_points, each.bounds)
            change = f"{format_points(each.change)} ({low} to {high})"
            figures = percent(each.held, each.samples), change, str(each.winners), str(each.losers)
            table.add_row(Text(short_name(each.strategy, 24)), each.attack, *figures)
        yield table
        yield "Gain and Lose count clients. The figures below are the baseline's."
    elif report.worst or len(report.clients) <= _CLIENTS_SHOWN:  # or it would list bad luck
        held = attack_names(report)[:2][-1]
        table = _table("Weakest clients", held, "Share", "95% interval", "Clearly below")
        ranked = sorted(by_evidence(report.clients), key=lambda each: each.id not in report.worst)
        for own in ranked[:_CLIENTS_SHOWN]:
            below = "yes" if own.id in report.worst else "no"
            table.add_row(Text(short_name(own.id, 24)), *_figures(own.standing, own.samples), below)
        yield table
    means = {"loss": report.loss, **report.metrics}
    shown = [
        f"{short_name(name, 24)} {mean:.4g}" for name, mean in means.items() if mean is not None
    ]
    yield f"Pooled: {', '.join(shown)}" if shown else "Pooled:"
    yield from _audit(report.pooled)


def _patch(report: PatchReport) -> Iterator[Table | str]:
    table = _table("Area", "Fooled", "Share", "95% interval", "Random patch")
    for result in report.results:
        for model, score in zip(
            (report.model, *report.others), (result, *result.others), strict=True
        ):
            name = (
                f"{percent_of_area(result.area)} {short_name(model.name, 24) * bool(report.others)}"
            )
            control = percent(score.control, score.samples)
            table.add_row(Text(name), *_figures(score.success, score.samples), control)
    yield table
    if report.detection:
        yield from _boxes(report.detection, patched_scores(report))
    if report.alarm:
        table = _table("Area", "Detected", "Fooled but undetected", "Share", "95% interval")
        for result in report.results:
            detected = percent(result.detected or 0, result.samples)
            unseen = _figures(result.got_through, result.samples)
            table.add_row(percent_of_area(result.area), detected, *unseen)
        yield table
    yield from _input_and_cost(report.model, report.cost)
    yield "Success is a lower bound: a better patch can only fool more."


def _prediction(report: PredictionReport) -> Iterator[Table | str]:
    if report.detection and report.data.labelled:
        yield from _boxes(report.detection, [])
    shown = [tally for tally in commonest_answers(report, _CLASSES_SHOWN) if tally.predicted]
    table = _table("Answer", "Images", "Share")
    for tally in shown:
        table.add_row(Text(short_name(tally.name)), *_figures(tally.predicted, report.samples)[:2])
    if rest := report.samples - report.unanswered - sum(tally.predicted for tally in shown):
        table.add_row("All others", *_figures(rest, report.samples)[:2])
    if shown:
        yield table


def _comparison(report: ComparisonReport) -> Iterator[Table | str]:
    for run in report.runs:
        if run.detection:
            yield from _boxes(run.detection, compared_scores(report, run.detection), run.name)
    yield _comparison_table(report)


def _comparison_table(report: ComparisonReport) -> Table:
    baseline, *later = report.runs
    headings = [each for run in later for each in (printable(run.name), "Change (95% interval)")]
    table = _table("Images" if baseline.detection else "", printable(baseline.name), *headings)
    differences = {(change.run, change.eps): change for change in report.differences}
    for place, eps in enumerate([None, *report.eps], -1):
        cells = []
        for run in report.runs:
            cells.append(percent(run.clean if eps is None else run.robust[place], report.samples))
            if change := differences.get((run.name, eps)):
                low, high = map(format_points, change.interval)
                points = format_points((change.gained - change.lost) / report.samples)
                cells.append(f"{points} ({low} to {high})")
        name = (
            "No attack"
            if eps is None
            else f"{NORM_NAMES[report.norm]} {format_eps(eps, report.norm)}"
        )
        table.add_row(name, *cells)
        if eps and any(run.certified for run in report.runs):
            first, *rest = (
                percent(run.certified[place], report.samples) if run.certified else "not tried"
                for run in report.runs
            )
            table.add_row("  proved", first, *(cell for each in rest for cell in (each, "")))
    return table


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD)
    for heading in others:
        table.add_column(Text(heading), justify="right", overflow="fold")
    return table


def _figures(count: int, total: int) -> tuple[str, str, str]:
    bounds = interval(count, total)
    spread = f"{bounds[0]:.1%} to {bounds[1]:.1%}" if bounds else ""
    return f"{count:,} of {total:,}", percent(count, total), spread


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
