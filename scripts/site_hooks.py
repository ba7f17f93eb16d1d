"""MkDocs' hooks. They bring into the site the pages that belong elsewhere in the repository."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = {
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
    "benchmarks/README.md": "benchmark-data.md",
}


def on_files(files, config):
    for source, name in PAGES.items():
        text = re.sub(r"\]\((\.\./)?docs/", "](", (ROOT / source).read_text("utf-8"))
        for other, page in PAGES.items():
            text = text.replace(f"]({other}", f"]({page}")
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **_):
    """Python-Markdown needs a blank line between a table and its mark, which GitHub does not."""
    return re.sub(r"(?m)^<!-- .* -->\n", "", markdown)
