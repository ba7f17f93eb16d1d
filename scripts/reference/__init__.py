"""The manual's reference, written from the code. `make reference` runs this package."""

from pathlib import Path

from scripts.reference import api, commands, reports, schema, topics, warnings
from scripts.reference.markdown import page

DOCS = Path(__file__).parents[2] / "docs"
# Each gives its page's blocks. The output is committed, so that it can be read with no build.
PAGES = {
    "commands": commands.blocks,
    "api": api.blocks,
    "models": topics.models,
    "data": topics.data,
    "reports": reports.blocks,
    "policies": reports.policies,
    "warnings": warnings.blocks,
    "methods": topics.methods,
}
SCHEMA = DOCS / "report.schema.json"
FILES = [*(DOCS / "reference" / f"{name}.md" for name in PAGES), SCHEMA]


def content(file):
    return schema.content() if file == SCHEMA else page(PAGES[file.stem]())
