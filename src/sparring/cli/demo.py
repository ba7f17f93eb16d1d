"""`sparring demo`."""

from pathlib import Path

import sparring
from sparring.cli.folders import is_first_rank, output_folder


def demo(
    *,
    out: Path | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str | None = None,
    config: str | None = None,
    json: bool = False,
) -> int:
    """Train a plain and a hardened network, audit both and compare them. Needs no network.

    Parameters
    ----------
    out
        The folder to write. A new one named sparring-demo by default.
    overwrite
        Replace the demo in --out.
    seed
        For training and the attacks. 0 by default.
    device
        cpu, cuda or cuda:N. A GPU by default, if there is one.
    config
        A TOML file of flags.
    json
        Print report.json, and nothing else, on standard output.
    """
    from sparring.cli import terminal

    if not is_first_rank():
        return 0
    out = out or (Path("sparring-demo") if overwrite else None)
    with output_folder(out, "sparring-demo") as folder, terminal.working() as screen:
        report = sparring.demo(
            out=folder, overwrite=overwrite, seed=seed, device=device, progress=screen.progress
        )
    terminal.show(report, folder, as_json=json)
    return 0
