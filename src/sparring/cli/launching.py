"""`--devices N`: the same command again, as N ranks on this machine."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from sparring.core.environment import RENDEZVOUS
from sparring.core.errors import InputError, RunError, require_counts

_GRACE = 5.0  # seconds for the others to end by themselves, once a rank has failed


def is_launched() -> bool:
    return RENDEZVOUS in os.environ


def end_with_the_launcher() -> None:
    """In a rank: the launcher holds standard input open, so its end is the launcher's."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(3)

    threading.Thread(target=watch, daemon=True).start()


def launch(words: Sequence[str], ranks: int) -> int:
    """Run the ranks to their end, and return the job's exit status."""
    require_counts(**{"--devices": ranks})
    if sys.platform == "win32":  # where a rank that waits on its standard input can load no DLL
        raise InputError("--devices does not work on Windows. Drop it, or run under WSL.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("torchrun has started the ranks already. Drop --devices.")
    # A file, since a port that is free now may be taken by the time the ranks have loaded torch.
    with tempfile.TemporaryDirectory(prefix="sparring-ranks-") as folder:
        return _run(words, ranks, Path(folder, "store"))


def _run(words: Sequence[str], ranks: int, rendezvous: Path) -> int:
    shared = os.environ | {
        RENDEZVOUS: str(rendezvous),
        "WORLD_SIZE": str(ranks),
        "OMP_NUM_THREADS": str(max(1, _threads() // ranks)),
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "sparring", *words],
            env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdin=subprocess.PIPE,
            start_new_session=True,  # so that Ctrl-C reaches each once, from here
        )
        for rank in range(ranks)
    ]

    def pass_on(number: int, frame: object) -> None:
        for process in processes:
            process.send_signal(signal.SIGINT)

    before = {each: signal.signal(each, pass_on) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        return _outcome(processes)
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
        for process in processes:
            process.kill()
            process.communicate()


def _outcome(processes: Sequence["subprocess.Popen[bytes]"]) -> int:
    deadline = float("inf")
    while None in (statuses := [each.poll() for each in processes]) and time.monotonic() < deadline:
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE)
        time.sleep(0.05)
    for rank, status in enumerate(statuses):
        if status == -signal.SIGINT:  # before it could take the signal itself
            raise KeyboardInterrupt
        if status is not None and status < 0:
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            raise RunError(f"Rank {rank} was killed by {signal.Signals(-status).name}{hint}.")
    # Bad input on one rank is the cause of the failures on the others.
    return min((status for status in statuses if status), default=0)


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return int(cap) if cap.isdecimal() else cores or 1
