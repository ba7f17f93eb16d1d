"""`sparring compare`."""

from pathlib import Path
from typing import Annotated

import sparring
from sparring.cli import flags
from sparring.cli.flags import OUTPUT, USUAL_OUTPUT, OutputFlags
from sparring.cli.folders import is_first_rank, output_folder
from sparring.cli.gates import require_share
from sparring.core.errors import InputError


def compare(
    *runs: Path,
    output: OutputFlags = USUAL_OUTPUT,
    fail_drop: Annotated[float | None, OUTPUT] = None,
    config: flags.Config = None,
) -> int:
    """Put audits side by side, paired on the same images.

    Parameters
    ----------
    runs
        Two or more run folders. The first is the baseline.
    fail_drop
        Exit with 1 if robust accuracy falls by more than this share, such as 0.02.
    """
    from sparring.cli import terminal, verdicts

    require_share(fail_drop, "--fail-drop")
    out = output.out
    if out and any(run.resolve() in (out.resolve(), out.resolve() / "report.json") for run in runs):
        raise InputError(f"{out} is one of the runs. Choose another folder with --out.")
    report = sparring.compare(runs)
    if fail_drop is not None:
        report.worst_drop()  # which refuses unlike runs, before anything is written
    with output_folder(out, "runs/compare") as folder:
        if is_first_rank():
            report.save(folder, overwrite=output.overwrite)
    terminal.show(report, folder, as_json=output.json)
    return 0 if fail_drop is None else verdicts.status_of_drop(report, fail_drop)
