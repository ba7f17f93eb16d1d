"""The options of `sparring compare`."""

from pathlib import Path
from typing import Any

from sparring.core.errors import InputError
from sparring.options.checks import share
from sparring.options.declaring import COMMON, DATA, argument, like, option
from sparring.options.policy import PolicyOptions
from sparring.options.search import ThreatOptions
from sparring.options.shared import DataOptions, Progress, RunOptions


class PairingOptions(PolicyOptions, DataOptions):
    """Those of `sparring.compare`. The data's are for a run that must be audited again."""

    runs: Any = argument("Two or more run folders. The first is the baseline.")
    eps: list[float] = like(
        ThreatOptions, "eps", help="Compare at these. By default, at those that the runs share."
    )
    fail_drop: float | None = option(
        COMMON,
        "A policy of one rule: no leading figure falls by more than this share, such as 0.02.",
        check=share,
    )
    data: Any = option(
        DATA, "The runs' images, if they are not where the reports say.", is_path=True
    )
    progress: Progress | None = like(RunOptions, "progress")


class CompareOptions(RunOptions, PairingOptions):
    """Put audits side by side, paired on the same images. A saved model gets those it lacks."""

    WITHOUT = ("limit", "seed", "resume", "distributed", "progress", "log")

    runs: list[Path] = like(PairingOptions, "runs")

    def check(self) -> None:
        own = (self.out.resolve(), self.out.resolve() / "report.json") if self.out else ()
        if any(run.resolve() in own for run in self.runs):
            raise InputError(f"{self.out} is one of the runs. Choose another folder with --out.")
