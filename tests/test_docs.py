"""The manual's links lead somewhere, its commands parse, and its examples run."""

import re
import shlex
from pathlib import Path
from urllib.parse import unquote

import pytest

from sparring.cli.commands import COMMANDS, application, command_in

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r'\]\(([^)\s]+)|(?:src|href)="([^"]+)"')
# What may come before `sparring`: a prompt, variables, a launcher, or the folder that it is in.
COMMAND = re.compile(r"^\s*(?:\$ )?(?:\w+=\S+ )*(?:.* -m |\S*/)?sparring (.+)$", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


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


@each_page
def test_every_relative_link_resolves(page):
    for link in map("".join, LINK.findall(re.sub(r"`[^`\n]*`", "", prose(page)))):
        if not re.match(r"\w+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


@each_page
def test_every_command_parses(page):
    for words in commands(page):
        if words[0] == "flower":  # the rest is Flower's to parse
            continue
        command, _, _ = application().parse_args(words, exit_on_error=False, print_error=False)
        assert command is COMMANDS.get(command_in(words)) or {"--help", "--version"} & set(words), (
            words
        )


def test_commands_are_found_behind_a_launcher_too():
    assert ["audit", "model.onnx", "photos", "--eps", "8/255"] in commands(ROOT / "docs/audit.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "audit.md",
        "attacks.md",
        "boxes.md",
        "capsules.md",
        "detectors.md",
        "embeddings.md",
        "federation.md",
        "migrating.md",
        "multilabel.md",
        "patches.md",
        "pipeline.md",
        "proofs.md",
        "regression.md",
        "tasks.md",
        "training.md",
    ],
)
def test_the_python_examples_run_in_order(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples, names = blocks(ROOT / "docs" / name, "python"), {}
    assert examples
    for number, code in enumerate(examples, 1):
        exec(compile(code, f"{name}, example {number}", "exec"), names)
