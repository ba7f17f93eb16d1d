"""`sparring demo`."""

from pathlib import Path

import sparring
from sparring.cli import flags
from sparring.cli.flags import USUAL_OUTPUT, OutputFlags
from sparring.cli.folders import is_first_rank, output_folder


def demo(
    *,
    output: OutputFlags = USUAL_OUTPUT,
    seed: flags.Seed = 0,
    device: flags.Device = None,
    config: flags.Config = None,
) -> int:
    """Train a plain and a hardened network, audit both and compare them. Needs no network.

    Parameters
    ----------
    output.out
        The folder to write. A new one named sparring-demo by default.
    """
    from sparring.cli import terminal

    if not is_first_rank():
        return 0
    overwrite = output.overwrite
    out = output.out or (Path("sparring-demo") if overwrite else None)
    with output_folder(out, "sparring-demo") as folder, terminal.working() as screen:
        report = sparring.demo(
            out=folder, overwrite=overwrite, seed=seed, device=device, progress=screen.progress
        )
    terminal.show(report, folder, as_json=output.json)
    return 0
