"""What a command shows: progress on standard error, and a summary on standard output."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn
from rich.text import Text

from sparring.cli.folders import is_first_rank
from sparring.cli.summaries import duration, summary
from sparring.commands.predict.report import PredictionReport
from sparring.commands.train.report import TrainReport
from sparring.patches.report import PatchReport
from sparring.report.text import printable
from sparring.reports import AnyReport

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

    def say(self, text: str) -> None:
        """Print one line above the progress display, where it stays."""
        self._display.console.print(printable(text), soft_wrap=True)

    def progress(self, title: str, done: float, total: int) -> None:
        now = time.monotonic()
        if title != self._title:
            self._title, self._began, self._logged = title, now, now - _LOG_EVERY
        left = f"{done / total:.0%}"
        if 0 < done < total and now - self._began > 1:
            left += f", about {duration((now - self._began) * (total - done) / done)} left"
        self._display.update(self._task, description=title, completed=done, total=total, left=left)
        is_due = done < total and now - self._logged >= _LOG_EVERY
        if is_due and not self._display.console.is_terminal:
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


def show(report: AnyReport, folder: Path, *, as_json: bool) -> None:
    if not is_first_rank():
        return
    console = _console(stderr=as_json)
    if as_json:
        sys.stdout.write(report.to_json())
    else:
        console.print(Text(report.headline(), "bold"))
        for part in summary(report):
            console.print(part)
    for warning in report.all_warnings() if isinstance(report, TrainReport) else report.warnings:
        label = Text(f"Warning ({warning.code}): ", "yellow")
        console.print(label + printable(warning.message))
    if isinstance(report, PredictionReport):
        table = "boxes.csv" if report.detection else "samples.csv"
        console.print(f"Answers: {printable(str(folder / table))}", soft_wrap=True)
    for name in report.patches if isinstance(report, PatchReport) else ():
        files = f"{folder / name}, and to print, {Path(name).with_suffix('.pdf')}"
        console.print(f"Patch: {printable(files)}", soft_wrap=True)
    console.print(f"Report: {printable(str(folder / 'report.html'))}", soft_wrap=True)


def say(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def gate_missed(reason: str) -> None:
    _console(stderr=True).print(Text(f"Gate missed: {reason}.", "bold red"))
