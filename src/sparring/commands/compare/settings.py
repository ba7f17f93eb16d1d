"""The options of `sparring compare`."""

from pathlib import Path

from sparring.core.errors import InputError
from sparring.options.declaring import argument
from sparring.options.shared import RunOptions


class CompareOptions(RunOptions):
    """Put audits side by side, paired on the same images."""

    WITHOUT = ("limit", "seed", "resume", "distributed", "progress", "log")

    runs: list[Path] = argument("Two or more run folders. The first is the baseline.")

    def check(self) -> None:
        own = (self.out.resolve(), self.out.resolve() / "report.json") if self.out else ()
        if any(run.resolve() in own for run in self.runs):
            raise InputError(f"{self.out} is one of the runs. Choose another folder with --out.")
