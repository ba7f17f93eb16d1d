"""From a command's flags to one call of its function, and on to the terminal."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import sparring
from sparring.cli.folders import is_first_rank, output_folder, resumable
from sparring.commands.compare.settings import PairingOptions
from sparring.core.errors import InputError
from sparring.options.checks import share
from sparring.options.declaring import CLIENTS, COMMON, OUTPUT, WORK, Options, option
from sparring.options.shared import check_output


class ShellOptions(Options):
    """Those of the command line alone. Every other flag is the keyword of the same name."""

    fail_under: float | None = option(
        COMMON,
        "Exit with 1 if robust accuracy at any eps is below this share, such as 0.4, or a part of "
        "the data was not audited.",
        check=share,
    )
    fail_drop: float | None = option(
        COMMON,
        "Exit with 1 if robust accuracy falls by more than this share, such as 0.02.",
        check=share,
    )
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
    if shell.fail_under is not None and "eps" not in given:
        raise InputError("--fail-under compares the robust accuracy at each eps. Give --eps.")
    if shell.app is not None:
        return _write_app(command, given, Path(shell.app), shell.fail_under)
    from sparring.cli import terminal, verdicts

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
    return 0 if shell.fail_under is None else verdicts.status_under(report, shell.fail_under)


def compare(
    command: str, options: type[Options], given: dict[str, Any], shell: ShellOptions
) -> int:
    """Mostly it only reads reports, and so needs neither torch nor a run."""
    from sparring.cli import terminal, verdicts

    checked = dict(options.checked(**{"runs": ()} | given))
    with terminal.working() as screen:
        own = {name: given[name] for name in PairingOptions.offered() if name in given}
        report = sparring.compare(**own | {"runs": checked["runs"], "progress": screen.progress})
    if shell.fail_drop is not None:
        report.worst_drop()  # which refuses unlike runs, before anything is written
    with output_folder(checked["out"], "runs/compare") as folder:
        if is_first_rank():
            report.save(folder, overwrite=checked["overwrite"])
    terminal.show(report, folder, as_json=shell.as_json)
    return 0 if shell.fail_drop is None else verdicts.status_of_drop(report, shell.fail_drop)


def export(command: str, options: type[Options], given: dict[str, Any], shell: ShellOptions) -> int:
    from sparring.cli import terminal

    if is_first_rank():
        with terminal.working():
            path = sparring.export(**given)
        terminal.say(f"Wrote {path}. It takes float32 N x C x H x W images in [0, 1].")
    return 0


def _write_app(command: str, given: dict[str, Any], app: Path, fail_under: float | None) -> int:
    from sparring.cli import terminal
    from sparring.federation.flower.app import is_sent, write_app

    write_app(app.expanduser(), command.split()[1], given, fail_under)
    if not is_sent(given["model"]):
        terminal.say(
            "This MODEL is not sent. Each site names its copy as `model` in --node-config."
        )
    terminal.say(f"Start it with: sparring flower run {app} CONNECTION")
    return 0
