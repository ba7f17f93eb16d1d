"""What a command shows: progress on standard error, and a summary on standard output."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn
from rich.table import Table
from rich.text import Text

from sparring.cli.folders import is_first_rank
from sparring.report import (
    AuditReport,
    ComparisonReport,
    format_eps,
    format_points,
    interval,
    percent,
    printable,
)
from sparring.report.wording import NORM_NAMES

_LOG_EVERY = 20.0  # seconds between lines, where there is no terminal to redraw


def _console(*, stderr: bool = False) -> Console:
    # Names of classes and files are text, never markup.
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, quiet=not is_first_rank()
    )


class Screen:
    """One line that says what is going on, how far it is, and how long is left."""

    def __init__(self, display: Progress) -> None:
        self._display = display
        self._task: TaskID = display.add_task("Loading", total=None, left="")
        self._title = ""
        self._began = self._logged = 0.0

    @property
    def has_begun(self) -> bool:
        return bool(self._title)

    def progress(self, title: str, done: float, total: int) -> None:
        now = time.monotonic()
        if title != self._title:
            self._title, self._began, self._logged = title, now, now - _LOG_EVERY
        left = f"{done / total:.0%}"
        if done and now - self._began > 1:
            left += f", about {_duration((now - self._began) * (total - done) / done)} left"
        self._display.update(self._task, description=title, completed=done, total=total, left=left)
        if not self._display.console.is_terminal and now - self._logged >= _LOG_EVERY:
            self._logged = now
            self._display.console.print(f"{title}: {left}")


@contextmanager
def working() -> Iterator[Screen]:
    """Show progress, and keep whatever a model prints off standard output."""
    console = _console(stderr=True)
    columns = (
        SpinnerColumn(finished_text=" "),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[left]}"),
    )
    display = Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    with redirect_stdout(sys.stderr), display:
        yield Screen(display)


def show(report: AuditReport | ComparisonReport, folder: Path, *, as_json: bool) -> None:
    if not is_first_rank():
        return
    console = _console(stderr=as_json)
    if as_json:
        sys.stdout.write(report.to_json())
    else:
        console.print(Text(report.headline(), "bold"))
        if isinstance(report, AuditReport):
            _show_audit(console, report)
        else:
            console.print(_comparison_table(report))
    for warning in report.warnings:
        label = Text(f"Warning ({warning.code}): ", "yellow")
        console.print(label + printable(warning.message))
    console.print(f"Report: {printable(str(folder / 'report.html'))}", soft_wrap=True)


def under_gate(report: AuditReport, least: float) -> bool:
    """Whether `--fail-under` is missed, saying so if it is."""
    worst = min(report.results, key=lambda result: result.robust)
    if not report.samples or any(warning.code == "cut-short" for warning in report.warnings):
        return _missed("the run did not reach every image")
    if worst.robust / report.samples >= least:
        return False
    share, eps = percent(worst.robust, report.samples), format_eps(worst.eps, worst.norm)
    return _missed(f"{share} robust at eps {eps} is under {100 * least:g}%")


def over_drop(report: ComparisonReport, most: float) -> bool:
    """Whether `--fail-drop` is missed, saying so if it is."""
    drop = report.worst_drop()
    return drop > most and _missed(
        f"robust accuracy fell {100 * drop:.1f} points, over {100 * most:g}"
    )


def _missed(reason: str) -> bool:
    _console(stderr=True).print(Text(f"Gate missed: {reason}.", "bold red"))
    return True


def _show_audit(console: Console, report: AuditReport) -> None:
    total = report.samples
    table = _table("", "Right", "Share", "95% interval", "Inconclusive")
    table.add_row("No attack", *_figures(report.clean, total))
    for result in report.results:
        if result.eps:
            name = f"{NORM_NAMES[result.norm]} {format_eps(result.eps, result.norm)}"
            table.add_row(name, *_figures(result.robust, total), f"{result.inconclusive:,}")
    if report.pose:
        table.add_row("Worst pose", *_figures(report.pose.robust, total))
    for tally in report.corruptions or ():
        table.add_row(f"Strongest {tally.name}", *_figures(tally.correct[-1], total))
    console.print(table)
    if report.smallest and report.smallest.median is not None:
        median = format_eps(report.smallest.median, report.settings.norm)
        console.print(f"Median smallest perturbation: {median}")

    model, cost = report.model, report.cost
    scaling = [
        f"{name} {values}" for name, values in (("mean", model.mean), ("std", model.std)) if values
    ]
    shape = " x ".join(map(str, (model.channels, *model.size)))
    console.print(f"Input: {shape} in [0, 1], {', '.join(scaling) or 'not normalised further'}")
    console.print(
        f"Cost: {cost.forward:,} forward and {cost.backward:,} backward passes "
        f"in {_duration(cost.seconds)}"
    )
    console.print("Attacks give an upper bound: a stronger one can only find more.")


def _comparison_table(report: ComparisonReport) -> Table:
    baseline, *later = report.runs
    headings = [each for run in later for each in (printable(run.name), "Change (95% interval)")]
    table = _table("", printable(baseline.name), *headings)
    changes = {(change.run, change.eps): change for change in report.differences}
    for place, eps in enumerate([None, *report.eps], -1):
        cells = []
        for run in report.runs:
            cells.append(percent(run.clean if eps is None else run.robust[place], report.samples))
            if change := changes.get((run.name, eps)):
                low, high = map(format_points, change.interval)
                points = format_points((change.gained - change.lost) / report.samples)
                cells.append(f"{points} ({low} to {high})")
        name = (
            "No attack"
            if eps is None
            else f"{NORM_NAMES[report.norm]} {format_eps(eps, report.norm)}"
        )
        table.add_row(name, *cells)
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


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
