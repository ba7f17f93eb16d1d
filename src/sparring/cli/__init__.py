"""The command line: arguments, progress and exit codes. `--help` imports no torch."""

from sparring.cli.entry import main

__all__ = ["main"]
