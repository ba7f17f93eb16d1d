"""The manual is short, its links lead somewhere, its commands parse and its examples run."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import unquote

import pytest

from sparring.cli import main
from sparring.cli.commands import COMMANDS, application, command_in
from sparring.report.policy import read_policy

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "benchmarks" / "README.md", *MANUAL]
MOST_WORDS = 16_000  # as `wc -w` counts them. The aim is 15,000, which takes an hour to read.
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r'\]\(([^)\s]+)|(?:src|href)="([^"]+)"')
# What may come before `sparring`: a prompt, variables, a launcher, or the folder that it is in.
COMMAND = re.compile(r"^\s*(?:\$ )?(?:\w+=\S+ )*(?:.* -m |\S*/)?sparring (.+)$", re.MULTILINE)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    found = BLOCK.findall(page.read_text("utf-8"))
    return [code for language, code in found if language in languages]


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(page):
    for code in blocks(page, "", "sh", "bash", "console"):
        for line in COMMAND.findall(code.replace("\\\n", " ")):
            line = re.split(r" [|>&]", line)[0]
            # A synopsis has optional parts in brackets, and N for a number.
            words = shlex.split(re.sub(r"[\[\]]", "", line), comments=True)
            yield ["1" if word == "N" else word for word in words]


@each_of(PAGES)
def test_every_relative_link_resolves(page):
    for link in map("".join, LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page)))):
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


@each_of(PAGES)
def test_every_command_parses(page):
    for words in commands(page):
        if words[0] == "flower":  # the rest is Flower's to parse
            continue
        command, _, _ = application().parse_args(words, exit_on_error=False, print_error=False)
        assert command is COMMANDS.get(command_in(words)) or {"--help", "--version"} & set(words), (
            words
        )


def test_commands_are_found_behind_a_launcher_too():
    assert ["train", "resnet"] in [words[:2] for words in commands(DOCS / "guides/training.md")]


@each_of([page for page in PAGES if blocks(page, "toml")])
def test_every_policy_is_sound(page):
    for content in map(tomllib.loads, blocks(page, "toml")):
        assert "rule" not in content or read_policy(content).rules


def test_the_manual_can_be_read_in_an_hour():
    written = [page for page in MANUAL if page.parent.name != "reference"]
    words = sum(len(page.read_text("utf-8").split()) for page in written)
    assert words <= MOST_WORDS, "Move what is for look-up into the code, and so the reference."


@pytest.mark.slow
def test_the_site_loads_nothing_from_the_network(tmp_path):
    words = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(words, cwd=ROOT, check=True)
    loading = re.compile(r"""(?:src=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    files = [file for file in tmp_path.rglob("*") if file.suffix in (".html", ".css")]
    assert len(files) > len(MANUAL)
    assert [file.name for file in files if loading.search(file.read_text("utf-8"))] == []


@pytest.mark.slow
@each_of([page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, code in enumerate(blocks(page, "python"), 1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)


@pytest.mark.slow
def test_the_first_commands_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    statuses = {words[0]: main(words) for words in commands(DOCS / "index.md")}
    assert statuses == {"demo": 0, "audit": 0, "verify": 0}
