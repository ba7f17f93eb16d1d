"""A Flower job's exit status, which `flwr run` loses. It travels as a line of the job's log."""

import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

from sparring.core.errors import InputError, RunError

ENDED = "The job ended with status "
_STARTED = re.compile(r"Successfully started run (\d+)")  # as flwr says it


def follow(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run `flwr run ...` to the job's end, show its log, and return its status."""
    if "--format" in (word.partition("=")[0] for word in command):
        raise InputError("--format would hide the job's log, which has its exit status. Drop it.")
    run, status = None, None
    with subprocess.Popen(
        [*command, "--stream"],
        env={**environment, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
        stdout=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                sys.stdout.write(line)
                sys.stdout.flush()
                if run is None and (started := _STARTED.search(line)):
                    run = started[1]
                if ended := re.fullmatch(rf"{ENDED}([0-3])\.\n", line):
                    status = int(ended[1])
        except KeyboardInterrupt as interrupt:
            process.terminate()
            if run is not None:
                interrupt.add_note(f"The job goes on. End it with: sparring flower stop {run}")
            raise
    if status is not None:
        return status
    if run is None:
        raise InputError("No job was started. Check APP and CONNECTION, and that the link is up.")
    raise RunError(
        "The log ended before the job's outcome: it was stopped or killed, the SuperLink was lost, "
        f"or APP is not from this Sparring. See: sparring flower list --run-id {run}"
    )
