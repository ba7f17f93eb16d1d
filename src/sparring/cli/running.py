"""From a command's flags to one call of its function, and on to the terminal."""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import is_dataclass
from typing import Any

import sparring
from sparring.cli.folders import output_folder, resumable

# Every other flag is the keyword of the same name.
COMMAND_LINE_ONLY = ("app", "config", "devices", "fail_drop", "fail_under", "json")


def keywords(flags: Mapping[str, Any]) -> dict[str, Any]:
    """With each group of flags spread out. One that is not set is left to the function."""
    spread: dict[str, Any] = {}
    for name, value in flags.items():
        spread |= vars(value) if is_dataclass(value) else {name: value}
    return {
        name: value
        for name, value in spread.items()
        if value is not None and name not in COMMAND_LINE_ONLY
    }


def carry_out(command: str, flags: Mapping[str, Any]) -> int:
    """`flags` are the command's arguments, with its `RunFlags` as `run`. It returns the status."""
    from sparring.cli import terminal, verdicts
    from sparring.commands.folders import check_output

    run, given = flags["run"], keywords(flags)
    check_output(run.out, run.overwrite, given.get("resume", False))
    with (
        output_folder(run.out, f"runs/{command}") as folder,
        terminal.working() as screen,
        resumable(folder) if "resume" in given else nullcontext(),
    ):
        function = getattr(sparring, command.replace("-", "_"))
        given |= {"out": folder, "distributed": True, "progress": screen.progress}
        if "log" in inspect.signature(function).parameters:
            given["log"] = screen.say
        report = function(**given)
    terminal.show(report, folder, as_json=run.json)
    least = flags.get("fail_under")
    return 0 if least is None else verdicts.status_under(report, least)
