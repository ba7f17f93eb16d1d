"""From a command's flags to one call of its function, and on to the terminal."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import sparring
from sparring.cli.folders import is_first_rank, output_folder, resumable
from sparring.commands.compare.settings import PairingOptions
from sparring.options.declaring import CLIENTS, OUTPUT, WORK, Options, option
from sparring.options.policy import GateOptions
from sparring.options.shared import check_output


class ShellOptions(Options):
    """Those of the command line alone. Every other flag is the keyword of the same name."""

    app: str | None = option(
        CLIENTS, "Write a Flower app into this folder, for real sites, and run nothing."
    )
    devices: int = option(
        WORK, "Start this many ranks here: a GPU each, or a share of the cores.", 1
    )
    config: str | None = option(WORK, "A TOML file of flags.")
    as_json: bool = option(
        OUTPUT, "Print report.json, and nothing else, on standard output.", False
    )


def run(command: str, options: type[Options], given: dict[str, Any], shell: ShellOptions) -> int:
    """Any command that writes its own run folder. It returns the exit status."""
    if shell.app is not None:
        return _write_app(command, given, Path(shell.app))
    from sparring.cli import terminal

    offered = options.offered()
    if "distributed" not in offered and not is_first_rank():
        return 0
    usual, overwrite = offered["out"].default, given.get("overwrite", False)
    out = Path(given["out"]) if "out" in given else usual if overwrite else None
    check_output(out, overwrite, given.get("resume", False))
    with (
        output_folder(out, str(usual or f"runs/{command.replace(' ', '-')}")) as folder,
        terminal.working() as screen,
        resumable(folder) if "resume" in offered else nullcontext(),
    ):
        own = {"out": folder, "distributed": True, "progress": screen.progress, "log": screen.say}
        keywords = given | {name: value for name, value in own.items() if name in offered}
        report = getattr(sparring, command.replace(" ", "_"))(**keywords)
    terminal.show(report, folder, as_json=shell.as_json)
    terminal.advise(report, given, as_json=shell.as_json)
    return terminal.decide(report) if given.keys() & GateOptions.offered() else 0


def compare(
    command: str, options: type[Options], given: dict[str, Any], shell: ShellOptions
) -> int:
    """Mostly it only reads reports, and so needs neither torch nor a run."""
    from sparring.cli import terminal

    checked = dict(options.checked(**{"runs": ()} | given))
    with terminal.working() as screen:
        own = {name: given[name] for name in PairingOptions.offered() if name in given}
        report = sparring.compare(**own | {"runs": checked["runs"], "progress": screen.progress})
    with output_folder(checked["out"], "runs/compare") as folder:
        if is_first_rank():
            report.save(folder, overwrite=checked["overwrite"])
    terminal.show(report, folder, as_json=shell.as_json)
    return terminal.decide(report)


def verify(command: str, options: type[Options], given: dict[str, Any], shell: ShellOptions) -> int:
    from sparring.cli import terminal

    with terminal.working() as screen:
        found = sparring.verify(**given, progress=screen.progress)
    lines = {"Matches": found.matches, "Not checked": found.unchecked, "Differs": found.mismatches}
    if shell.as_json:
        print(json.dumps(found.model_dump(), indent=2))
    else:
        for label, own in lines.items():
            for line in own:
                terminal.say(f"{label}: {line}")
        terminal.say(f"The report is {'' if found.passed else 'NOT '}borne out.")
    return int(not found.passed)


def export(command: str, options: type[Options], given: dict[str, Any], shell: ShellOptions) -> int:
    from sparring.cli import terminal

    if is_first_rank():
        with terminal.working():
            path = sparring.export(**given)
        terminal.say(f"Wrote {path}. It takes float32 N x C x H x W images in [0, 1].")
    return 0


def _write_app(command: str, given: dict[str, Any], app: Path) -> int:
    from sparring.cli import terminal
    from sparring.federation.flower.app import is_sent, write_app

    write_app(app.expanduser(), command.split()[1], given)
    if not is_sent(given["model"]):
        terminal.say(
            "This MODEL is not sent. Each site names its copy as `model` in --node-config."
        )
    terminal.say(f"Start it with: sparring flower run {app} CONNECTION")
    return 0
