"""Living among other processes: a scheduler's SIGTERM, and a reader that closes its pipe."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import IO, Any, cast

_ECHO = 2.0  # seconds in which more signals count as one: a scheduler's, then its launcher's


@contextmanager
def terminating_as_interrupt() -> Iterator[None]:
    """SIGTERM raises KeyboardInterrupt, as Ctrl-C does."""
    owner, last = os.getpid(), -math.inf

    def interrupt(number: int, frame: object) -> None:
        nonlocal last
        if os.getpid() != owner:  # a forked worker, which has nothing to save
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif time.monotonic() - last > _ECHO:
            last = time.monotonic()
            raise KeyboardInterrupt

    wanted = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job's is not
        wanted.append(signal.SIGINT)
    may = threading.current_thread() is threading.main_thread()
    before = {each: signal.signal(each, interrupt) for each in wanted if may}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


@contextmanager
def outlasting_closed_pipes() -> Iterator[None]:
    """What is printed to a closed pipe is dropped, so the exit status stays the run's own."""
    with open(os.devnull, "w", encoding="utf-8") as nowhere:  # noqa: PTH123
        out, err = (_Tolerant(stream or nowhere) for stream in (sys.stdout, sys.stderr))
        with redirect_stdout(cast(IO[str], out)), redirect_stderr(cast(IO[str], err)):
            try:
                yield
            finally:  # or Python's own last flush would fail, with status 120
                out.flush()
                err.flush()


class _Tolerant:
    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except ConnectionError:
            # The stream still holds what it could not write.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
