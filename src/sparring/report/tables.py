"""Tables that a page and the terminal both show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sparring.report.text import format_interval, percent


class Cell(NamedTuple):
    text: str
    tone: str = ""  # on the page: "note", "strong", "good", "bad", "unclear" or "doubt"
    note: str = ""


Cells = Mapping[str, Cell | str]  # by heading


class Line(NamedTuple):
    title: Cell
    cells: dict[str, Cell]
    bar: tuple[str, float] | None  # on the page: its style, and its length from 0 to 1


@dataclass
class Table:
    """Its columns are the headings that any line fills. One with no lines is false, and unshown."""

    corner: str = ""
    # Only the page shows these.
    title: str = ""
    lead: str = ""
    notes: Sequence[str] = ()
    wraps: bool = False  # its cells hold names, which may be long
    lines: list[Line] = field(default_factory=list)

    def add(self, title: Cell | str, cells: Cells, bar: tuple[str, float] | None = None) -> None:
        self.lines.append(Line(_cell(title), {k: _cell(v) for k, v in cells.items()}, bar))

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for line in self.lines for heading in line.cells))

    def texts(self) -> list[list[str]]:
        """The headings and then each line, for a terminal or for Markdown."""
        headings = self.headings
        lines = ([own.title, *(own.cells.get(h, Cell("")) for h in headings)] for own in self.lines)
        rows = ([cell.text + f" ({cell.note})" * bool(cell.note) for cell in own] for own in lines)
        return [[self.corner, *headings], *rows]

    def __bool__(self) -> bool:
        return bool(self.lines)


def share_cells(
    count: int, total: int, heading: str = "Images", share: str = "Share"
) -> dict[str, Cell | str]:
    return {
        heading: f"{count:,} of {total:,}",
        share: Cell(percent(count, total), "strong"),
        "95% interval": Cell(format_interval(count, total), "note"),
    }


def _cell(content: Cell | str) -> Cell:
    return content if isinstance(content, Cell) else Cell(content)
