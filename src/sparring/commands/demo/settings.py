"""The options of `demo`."""

from pathlib import Path

from sparring.options.declaring import like
from sparring.options.shared import ModelOptions, RunOptions


class DemoOptions(RunOptions):
    """Train a plain and a hardened network, audit both and compare them. Needs no network."""

    WITHOUT = ("limit", "resume", "distributed", "log")

    out: Path = like(
        RunOptions,
        "out",
        help="The folder to write. A new one named sparring-demo by default.",
        default=Path("sparring-demo"),
    )
    device: str | None = like(ModelOptions, "device")
