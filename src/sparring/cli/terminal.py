"""What a command shows: progress on standard error, and a summary on standard output."""

import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import rich.table
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn
from rich.text import Text

from sparring.cli.folders import is_first_rank
from sparring.report.base import Report
from sparring.report.names import PAGE
from sparring.report.paths import without_paths
from sparring.report.tables import Table
from sparring.report.text import format_duration, printable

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
            left += f", about {format_duration((now - self._began) * (total - done) / done)} left"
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


def show(report: Report, folder: Path, *, as_json: bool) -> None:
    if not is_first_rank():
        return
    console = _console(stderr=as_json)
    if as_json:
        sys.stdout.write(report.to_json())
    else:
        console.print(Text(report.headline(), "bold"))
        for part in filter(None, report.page.summary(report)):
            console.print(printable(part) if isinstance(part, str) else _drawn(part))
    for warning in report.all_warnings():
        label = Text(f"Warning ({warning.code}): ", "yellow")
        console.print(label + printable(warning.message))
    for line in (*report.pointers(folder), f"Report: {folder / PAGE}"):
        console.print(printable(line), soft_wrap=True)


def _drawn(table: Table) -> rich.table.Table:
    headings, *lines = ([Text(printable(text)) for text in own] for own in table.texts())
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    for place, heading in enumerate(headings):
        drawn.add_column(heading, justify="right" if place else "left", overflow="fold")
    for line in lines:
        drawn.add_row(*line)
    return drawn


def say(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def advise(report: Report, given: Mapping[str, object], *, as_json: bool) -> None:
    """What to do next. Its commands get back the paths that the report had to shorten."""
    typed = {without_paths(each): each for each in given.values() if isinstance(each, str)}
    for advice in () if as_json else vars(report).get("advice", ()):
        say(f"Next: {advice.message}")
        if advice.command:
            say(f"  {shlex.join(typed.get(word, word) for word in shlex.split(advice.command))}")


def decide(report: Report) -> int:
    """Say how each rule of its policy fared, and return the exit status."""
    if (verdict := report.verdict()) is None:
        return 0
    console = _console(stderr=True)
    for rule in verdict.rules:
        label = Text("Gate passed: ", "green") if rule.passed else Text("Gate missed: ", "red")
        console.print(label + printable(f"{rule.name}. {rule.message}"), soft_wrap=True)
    style = "bold green" if verdict.passed else "bold red"
    console.print(Text(printable(f"{verdict.word} {verdict.in_words()}."), style), soft_wrap=True)
    return int(not verdict.passed)
