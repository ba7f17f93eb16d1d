"""The command line: flags from options, progress and exit statuses. `--help` imports no torch."""

from sparring.cli.entry import main

__all__ = ["main"]
