"""Markdown tables, and their places in docs/benchmarks.md."""

import re
from pathlib import Path

from sparring.core.files import write_atomically

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def line(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def heading(row):
    return [line(row), "|---" * len(row) + "|"]


def record(table, row, order):
    """Put a row into the page's table, in place of the one with the same first cell."""
    before, mark, rest = PAGE.read_text().partition(f"<!-- {table} -->\n")
    if not mark:
        raise LookupError(f"{PAGE} has no place marked <!-- {table} -->")
    old = re.match(r"(\|.*\n)*", rest)[0]
    lines = {each.split(" | ")[0][2:]: each for each in old.splitlines()[2:]}
    lines[next(iter(row.values()))] = line(row.values())
    new = [*heading(row), *(lines[name] for name in order if name in lines)]
    write_atomically(PAGE, before + mark + "\n".join(new) + "\n" + rest[len(old) :])
