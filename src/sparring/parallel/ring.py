"""Ranks in a ring, each sending to the next. A rank that dies or sticks is named by all the rest.

Messages are point to point, over gloo. On one host their tensors stay in shared memory, and
otherwise threads carry them, so that they overlap with the work. A rank that is not `busy` sends
signs of life, so only the successor of one that is stuck hears nothing; it names that rank, and
the word goes round.
"""

import itertools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from sparring.core.errors import RunError, first_line
from sparring.core.payloads import Payload
from sparring.parallel.packing import packed, unpacked
from sparring.parallel.ranks import Ranks
from sparring.parallel.shared_memory import neighbours_slots

_PARCEL, _ALIVE, _FAILED, _END = range(4)
_LAST_WORDS = 2.0  # seconds that a rank gives its last message to leave


class _Message(NamedTuple):
    kind: int
    content: Tensor = torch.empty(0, dtype=torch.uint8)  # a packed payload
    slot: int = -1  # or else the slot of shared memory that holds one, and its length
    length: int = 0


class Ring:
    def __init__(
        self, ranks: Ranks, capacity: int, patience: float, name_of: Callable[[int], str]
    ) -> None:
        """At most `capacity` payloads with tensors may be on their way or in use at once."""
        self.busy = False  # if so, staying silent for `patience` seconds means being stuck
        self._group, self._patience, self._name_of = ranks.own_group(), patience, name_of
        self._rank = ranks.rank
        self._before, self._after = (ranks.rank - 1) % ranks.size, (ranks.rank + 1) % ranks.size
        self._inbox: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._failure: _Message | None = None
        self._stack = ExitStack()
        self._their_slots, self._slots = neighbours_slots(ranks, capacity, self._stack)
        self._turns = itertools.cycle(range(capacity))

    def send(self, payload: Payload) -> None:
        """The tensors are copied before this returns."""
        if self._slots and payload.tensors:
            slot = next(self._turns)
            length = len(packed(payload, partial(self._slots.block, slot)))
            self._outbox.put(_Message(_PARCEL, slot=slot, length=length))
        else:
            self._outbox.put(_Message(_PARCEL, packed(payload)))

    def receive(self) -> Payload:
        """The next payload. The rank is `busy` from then on, until it says otherwise or waits."""
        message = self._next()
        if message.kind == _END:
            self._fail(self._blame(self._before, "has left"))
        self.busy = True
        if message.slot >= 0:
            return unpacked(self._their_slots.block(message.slot, message.length))
        return unpacked(message.content)

    @contextmanager
    def running(self) -> Iterator["Ring"]:
        """Any error within it is passed round the ring."""
        with self._stack:
            for work in (self._receive, self._send):
                thread = threading.Thread(target=work, daemon=True)
                thread.start()
                self._stack.callback(thread.join, _LAST_WORDS)
            try:
                yield self
                self._outbox.put(_Message(_END))
                while self._next().kind != _END:  # nobody wants what is still on its way
                    pass
            except BaseException as error:
                self.busy = False
                cause = f"failed: {type(error).__name__}: {first_line(error).rstrip('.')}"
                self._outbox.put(self._failure or self._blame(self._rank, cause))
                raise

    def _next(self) -> _Message:
        self.busy, message = False, _Message(_ALIVE)
        while message.kind == _ALIVE:
            try:
                message = self._inbox.get(timeout=self._patience)
            except queue.Empty:
                what = f"has been silent for {self._patience:g} s, and is taken for stuck"
                mend = "If a step may take that long, raise --stage-timeout"
                message = self._blame(self._before, f"{what}. {mend}")
        if message.kind == _FAILED:
            self._fail(message)
        return message

    def _fail(self, failure: _Message) -> NoReturn:
        self._failure = failure
        raise RunError(unpacked(failure.content).facts["message"])

    def _blame(self, rank: int, what: str) -> _Message:
        facts = {"rank": rank, "message": f"{self._name_of(rank)} {what}."}
        return _Message(_FAILED, packed(Payload(facts)))

    def _send(self) -> None:
        kind = _ALIVE
        with suppress(RuntimeError):  # the next rank is dead, which the one after it will say
            while kind in (_PARCEL, _ALIVE):
                try:
                    kind, content, *place = self._outbox.get(timeout=self._patience / 4)
                except queue.Empty:
                    if self.busy:
                        continue
                    kind, content, *place = _Message(_ALIVE)
                dist.send(torch.tensor([kind, len(content), *place]), self._after, self._group)
                if len(content):
                    dist.send(content, self._after, self._group)

    def _receive(self) -> None:
        message, header = _Message(_ALIVE), torch.empty(4, dtype=torch.int64)
        while message.kind in (_PARCEL, _ALIVE):
            try:
                dist.recv(header, self._before, self._group)
                kind, size, *place = header.tolist()
                message = _Message(kind, torch.empty(size, dtype=torch.uint8), *place)
                if size:
                    dist.recv(message.content, self._before, self._group)
            except RuntimeError:
                message = self._blame(self._before, "died")
            self._inbox.put(message)
        facts = unpacked(message.content).facts if message.kind == _FAILED else {}
        if facts.get("rank") == self._rank and self.busy:
            # This is the stuck one. Nothing else can end it, and its launcher would wait for ever.
            print(facts["message"], file=sys.stderr, flush=True)
            os._exit(3)
