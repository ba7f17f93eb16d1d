"""Ranks in a ring, each sending to the next. A rank that dies or sticks is named by all the rest.

Messages are point to point, over gloo and through host memory. Threads carry them, so they overlap
with the work. A rank that is not `busy` sends signs of life, so only the successor of one that is
stuck hears nothing; it names that rank, and the word goes round.
"""

import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from sparring.core.errors import RunError, first_line
from sparring.core.payloads import Payload
from sparring.parallel.ranks import Ranks

_PARCEL, _ALIVE, _FAILED, _END = range(4)
_LAST_WORDS = 2.0  # seconds that a rank gives its last message to leave

Message = tuple[int, bytes]


class Ring:
    def __init__(self, ranks: Ranks, patience: float, name_of: Callable[[int], str]) -> None:
        self.busy = False  # if so, staying silent for `patience` seconds means being stuck
        self._group, self._patience, self._name_of = ranks.own_group(), patience, name_of
        self._rank = ranks.rank
        self._before, self._after = (ranks.rank - 1) % ranks.size, (ranks.rank + 1) % ranks.size
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._sender, self._receiver = (
            threading.Thread(target=each, daemon=True) for each in (self._send, self._receive)
        )
        self._failure: bytes | None = None

    def send(self, payload: Payload) -> None:
        """The tensors are copied before this returns."""
        self._outbox.put((_PARCEL, payload.to_bytes()))

    def receive(self) -> Payload:
        """The next payload. The rank is `busy` from then on, until it says otherwise or waits."""
        kind, content = self._next()
        if kind == _END:
            self._fail(self._blame(self._before, "has left"))
        self.busy = True
        return Payload.from_bytes(content)

    @contextmanager
    def running(self) -> Iterator["Ring"]:
        """Any error within it is passed round the ring."""
        self._sender.start()
        self._receiver.start()
        try:
            yield self
            self._outbox.put((_END, b""))
            while self._next()[0] != _END:  # nobody wants what is still on its way
                pass
        except BaseException as error:
            self.busy = False
            cause = f"failed: {type(error).__name__}: {first_line(error).rstrip('.')}"
            self._outbox.put((_FAILED, self._failure or self._blame(self._rank, cause)))
            raise
        finally:
            self._sender.join(_LAST_WORDS)
            self._receiver.join(_LAST_WORDS)

    def _next(self) -> Message:
        self.busy, kind, content = False, _ALIVE, b""
        while kind == _ALIVE:
            try:
                kind, content = self._inbox.get(timeout=self._patience)
            except queue.Empty:
                what = f"has been silent for {self._patience:g} s, and is taken for stuck"
                mend = "If a step may take that long, raise --stage-timeout"
                kind, content = _FAILED, self._blame(self._before, f"{what}. {mend}")
        if kind == _FAILED:
            self._fail(content)
        return kind, content

    def _fail(self, failure: bytes) -> NoReturn:
        self._failure = failure
        raise RunError(Payload.from_bytes(failure).facts["message"])

    def _blame(self, rank: int, what: str) -> bytes:
        facts: dict[str, Any] = {"rank": rank, "message": f"{self._name_of(rank)} {what}."}
        return Payload(facts).to_bytes()

    def _send(self) -> None:
        kind = _ALIVE
        with suppress(RuntimeError):  # the next rank is dead, which the one after it will say
            while kind in (_PARCEL, _ALIVE):
                try:
                    kind, content = self._outbox.get(timeout=self._patience / 4)
                except queue.Empty:
                    if self.busy:
                        continue
                    kind, content = _ALIVE, b""
                dist.send(torch.tensor([kind, len(content)]), self._after, self._group)
                if content:
                    message = torch.frombuffer(bytearray(content), dtype=torch.uint8)
                    dist.send(message, self._after, self._group)

    def _receive(self) -> None:
        kind, content = _ALIVE, b""
        while kind in (_PARCEL, _ALIVE):
            try:
                header = torch.empty(2, dtype=torch.int64)
                dist.recv(header, self._before, self._group)
                kind, length = header.tolist()
                message = torch.empty(length, dtype=torch.uint8)
                if length:
                    dist.recv(message, self._before, self._group)
                content = message.numpy().tobytes()
            except RuntimeError:
                kind, content = _FAILED, self._blame(self._before, "died")
            self._inbox.put((kind, content))
        facts = Payload.from_bytes(content).facts if kind == _FAILED else {}
        if facts.get("rank") == self._rank and self.busy:
            # This is the stuck one. Nothing else can end it, and its launcher would wait for ever.
            print(facts["message"], file=sys.stderr, flush=True)
            os._exit(3)
