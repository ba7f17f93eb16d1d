"""Markdown tables, and their places in the docs."""

import re
from pathlib import Path

from sparring.core.files import write_atomically

DOCS = Path(__file__).parents[1] / "docs"


def line(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def heading(row):
    return [line(row), "|---" * len(row) + "|"]


def record(table, row, order):
    """Put a row into its table, in place of the one with the same first cell."""
    mark = f"<!-- {table} -->\n"
    page = next((page for page in DOCS.rglob("*.md") if mark in page.read_text()), None)
    if page is None:
        raise LookupError(f"No page in {DOCS} has a place marked {mark}")
    before, _, rest = page.read_text().partition(mark)
    old = re.match(r"(\|.*\n)*", rest)[0]
    lines = {each.split(" | ")[0][2:]: each for each in old.splitlines()[2:]}
    lines[next(iter(row.values()))] = line(row.values())
    new = [*heading(row), *(lines[name] for name in order if name in lines)]
    write_atomically(page, before + mark + "\n".join(new) + "\n" + rest[len(old) :])
