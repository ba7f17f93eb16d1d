"""Every command and flag, from the options' declarations."""

import inspect
from collections import defaultdict

from scripts.reference.markdown import details, in_code, sentence, table
from sparring.cli.commands import ROWS, flags_of, flower
from sparring.cli.running import ShellOptions
from sparring.options.declaring import PYTHON, Section, help_of, option_in

SHARED = 3  # commands that must describe a flag alike, for it to be listed apart from them
OPENING = """\
# Commands and flags

Each command is also [a function](api.md), and each flag is its keyword of the same name:
`--batch-size` is `batch_size`, and `--no-average` is `average=False`. `--app`, `--config`,
`--devices` and `--json` belong to the command line alone. A command takes the flags in its own
table, and the [shared ones](#shared-flags) that are named under it."""
# The packages whose docstrings say more of a command.
NOTES = {name: f"commands.{name}" for name in ("audit", "compare", "verify", "train")}


def _options(command):
    """Each one's section, name and meaning."""
    row, flags = ROWS[command], flags_of(command)
    shell = {name: ShellOptions.model_fields[name] for name in (*row.shell, "config")}
    for name, field in (row.options.offered() | shell).items():
        section, word = option_in(field).section, name.removeprefix("as_").replace("_", "-")
        if field.is_required():
            name = name.upper()
        elif section is not PYTHON:
            name = f"--{word}" if word in flags else f"--no-{word}"
        yield section, name if section is not PYTHON else f"{name}=", sentence(help_of(field))


def blocks():
    options = {command: list(_options(command)) for command in ROWS}
    users = defaultdict(list)
    for command, own in options.items():
        for option in own:
            users[option].append(command)
    # One meaning for each name: the one that most commands give it.
    usual = {option[1]: option for option in sorted(users, key=lambda each: len(users[each]))}
    shared = [
        each for each in usual.values() if len(users[each]) >= SHARED and not each[1].isupper()
    ]
    yield OPENING
    for command, own in options.items():
        arguments = [name for _, name, _ in own if name.isupper()]
        yield f"## {command}"
        yield f"`{' '.join(['sparring', command, *arguments])}`: {ROWS[command].options.__doc__}"
        yield _table(each for each in own if each not in shared)
        yield f"Shared flags: {in_code(each[1] for each in own if each in shared)}."
        if command in NOTES:
            yield from (f"### Notes on {command}", details(NOTES[command]))
    summary, _, words = inspect.getdoc(flower).partition("Parameters\n----------\nwords")
    yield from ("## flower", f"`sparring flower WORDS`: {summary.strip()}", sentence(words))
    yield "## Shared flags"
    for section in Section:
        if own := sorted((each for each in shared if each[0] is section), key=lambda it: it[1]):
            yield from (f"### {section.value}", _table(own))
    yield from ("## Configuration files", details("cli.config"))


def _table(options):
    rows = [(f"`{name}`", meaning) for _, name, meaning in options]
    return table(("Option", "Meaning"), rows) if rows else ""
