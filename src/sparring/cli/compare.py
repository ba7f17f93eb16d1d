"""`sparring compare`."""

from pathlib import Path

import sparring
from sparring.cli.flags import GATE_MISSED, require_share
from sparring.cli.folders import is_first_rank, output_folder
from sparring.core.errors import InputError


def compare(
    *runs: Path,
    out: Path | None = None,
    overwrite: bool = False,
    fail_drop: float | None = None,
    config: str | None = None,
    json: bool = False,
) -> int:
    """Put audits side by side, paired on the same images.

    Parameters
    ----------
    runs
        Two or more run folders. The first is the baseline.
    out
        The folder for the comparison. A new one under runs/ by default.
    overwrite
        Replace the comparison in --out.
    fail_drop
        Exit with 1 if robust accuracy falls by more than this share, such as 0.02.
    config
        A TOML file of flags.
    json
        Print report.json, and nothing else, on standard output.
    """
    from sparring.cli import terminal

    require_share(fail_drop, "--fail-drop")
    if out and any(run.resolve() in (out.resolve(), out.resolve() / "report.json") for run in runs):
        raise InputError(f"{out} is one of the runs. Choose another folder with --out.")
    report = sparring.compare(runs)
    if fail_drop is not None:
        report.worst_drop()  # which refuses unlike runs, before anything is written
    with output_folder(out, "runs/compare") as folder:
        if is_first_rank():
            report.save(folder, overwrite=overwrite)
    terminal.show(report, folder, as_json=json)
    missed = fail_drop is not None and terminal.over_drop(report, fail_drop)
    return GATE_MISSED if missed else 0
