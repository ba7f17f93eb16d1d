"""`--config FILE.toml`: flags kept in a file. A flag on the command line wins.

The file's keys are flags, with hyphens or underscores. Those in a command's own table, such as
`[audit]`, win over those at the top, and the command line over both. Fractions need quotes, and
paths start from the current folder.
"""

from pathlib import Path
from typing import Any

from sparring.cli.commands import COMMANDS, command_in, flags_of
from sparring.core.errors import InputError
from sparring.core.text import read_toml
from sparring.options.declaring import closest

_IN_PLACE_OF = {"epochs": "steps", "steps": "epochs"}


def with_config(words: list[str]) -> list[str]:
    """The arguments, with the flags of their configuration file added."""
    parts = [
        part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])
    ]
    if "--config" not in parts[:-1] or (command := command_in(words)) is None:
        return words
    path = Path(parts[parts.index("--config") + 1]).expanduser()
    switches = {
        name: flag.hint is bool
        for name, flag in flags_of(command).items()
        if flag.name.startswith("--") and name != "config"
    }
    added = []
    for key, value in _read(path, command).items():
        flag = key.lower().replace("_", "-")
        if flag not in switches:
            close = closest(flag, switches)
            mend = f"Did you mean '{close}'?" if close else "Its keys are the flags in --help."
            raise InputError(f"{path} sets '{key}', which {command} does not have. {mend}")
        if f"--{flag}" in parts or f"--{_IN_PLACE_OF.get(flag, flag)}" in parts:
            continue
        if switches[flag] != isinstance(value, bool):
            wanted = "true or false" if switches[flag] else "a number, a string or a list"
            raise InputError(f"{path} sets '{key}' to {value!r}. Give {wanted}.")
        listed = value if isinstance(value, list) else [value]
        added.append(f"--{flag}={','.join(map(str, listed))}")
    named = command.split()
    return [*named, *added, *words[len(named) :]]


def _read(path: Path, command: str) -> dict[str, Any]:
    """The file's top-level keys, then those of the command's own table, as [federate.audit]."""
    table = read_toml(path, "--config")
    flags: dict[str, Any] = {}
    tables = {word for name in COMMANDS for word in name.split()}
    for word in command.split():
        flags |= {key: value for key, value in table.items() if key not in tables}
        own = table.get(word, {})
        table = own if isinstance(own, dict) else {word: own}
    return flags | table
