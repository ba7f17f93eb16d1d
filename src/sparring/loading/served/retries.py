"""Sending requests no faster than a service allows, and again where they fail."""

import os
import re
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx

from sparring.core.errors import InputError, RunError

TOKEN = "SPARRING_TOKEN"
TRIES = 8
FIRST_PAUSE = 0.1  # seconds; each is twice the last
_LONGEST_PAUSE = 300
_BUSY, _TOO_MUCH = (429, 503), (400, 413, 422)

Reply = TypeVar("Reply")


class Rejected(RunError):
    """The service will not take these images, but may take fewer, or others."""


@dataclass
class Sender:
    """Shared by all the threads that ask one service."""

    rate: float | None = None  # requests a second
    stopped: threading.Event = field(default_factory=threading.Event)  # ends every wait
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _next: float = 0.0  # the earliest start of a request, on `time.monotonic`
    _answered: int = 0

    def send(self, request: Callable[[], Reply], *, divisible: bool = False) -> Reply:
        """An error's `response`, as httpx and requests attach it, says whether to try again."""
        failures = 0
        while True:
            self._wait_for_turn()
            answered = self._answered
            try:
                reply = request()
            except (InputError, RunError):
                raise
            except Exception as error:
                response = getattr(error, "response", None)
                status, cause = getattr(response, "status_code", 0), _described(error)
                # Many servers answer a batch that is too large for the model with 500.
                if status in _TOO_MUCH or (status == 500 and divisible and failures >= 2):
                    raise Rejected(f"The service refused a request ({cause}).") from None
                pause = _retry_after(getattr(response, "headers", {}).get("Retry-After", ""))
                if pause > _LONGEST_PAUSE:
                    raise RunError(f"The service asks for a wait of {pause:.0f} s.") from None
                if _is_final(error, status):
                    raise RunError(f"A request to the service failed ({cause}).") from None
                if status not in _BUSY or answered == self._answered:  # or it was another's turn
                    failures += TRIES // 2 if isinstance(error, httpx.ReadTimeout) else 1
                if failures >= TRIES:
                    raise RunError(f"Requests to the service keep failing ({cause}).") from None
                with self._lock:
                    pause = max(pause, FIRST_PAUSE * 2 ** (failures - 1))
                    self._next = max(self._next, time.monotonic() + pause)
            else:
                self._answered += 1
                return reply

    def _wait_for_turn(self) -> None:
        while not self.stopped.is_set():
            with self._lock:
                if (left := self._next - time.monotonic()) <= 0:
                    self._next = time.monotonic() + (1 / self.rate if self.rate else 0)
                    return
            self.stopped.wait(left)
        raise RunError("The request was called off.")


def _retry_after(header: str) -> float:
    """In seconds, from a number or a date; 0 if it is neither."""
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0.0


def _is_final(error: BaseException | None, status: int) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None or (300 <= status < 500 and status not in (408, 429))


def _described(error: Exception) -> str:
    """On one line, and without the token, which a server may quote."""
    text = f"{type(error).__name__}: {error}"
    if hasattr(response := getattr(error, "response", None), "status_code"):
        text = f"HTTP {response.status_code} {response.text}"  # type: ignore[union-attr]
    if token := os.environ.get(TOKEN, "").strip():  # whose signs a URL, JSON or HTML may escape
        pattern = "".join(each if each.isalnum() else r"\S{1,6}?" for each in token)
        text = re.sub(pattern, "[token]", text.replace(token, "[token]")[:16384])
    return " ".join(text.split())[:240]
