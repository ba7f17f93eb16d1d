"""Forked copies of a site, one thread each. One that dies or is too slow is replaced.

Forking shares the images in memory, starts at once, and needs no function to be pickled.
"""

import math
import multiprocessing
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from sparring.core.errors import InputError, RunError, first_line
from sparring.core.payloads import Payload
from sparring.federation.server.requests import too_slow
from sparring.federation.site.answering import Site

_AHEAD = 4  # answers that may wait for an earlier one, for each worker

Answer = list[Payload] | str  # for a group of clients; or why there is none


def can_fork(device: torch.device) -> bool:
    """With a GPU in sight autograd has threads of its own, and refuses to work after a fork."""
    is_plain = device.type == "cpu" and not torch.cuda.is_available()
    return is_plain and sys.platform == "linux" and not multiprocessing.current_process().daemon


def attempt(site: Site, request: Payload, group: Sequence[str]) -> Answer:
    try:
        return site.answer(request, group)
    except Exception as error:
        cause, place = str(error), traceback.extract_tb(error.__traceback__)[-1]
        if not isinstance(error, InputError | RunError):
            where = f"{Path(place.filename).name}:{place.lineno}"
            cause = f"{type(error).__name__}: {first_line(error).rstrip('.')} ({where})."
        return " ".join([cause, *getattr(error, "__notes__", [])])


@dataclass(eq=False)
class _Worker:
    process: BaseProcess
    pipe: Connection
    knows: Payload | None = None  # the request that it was last sent
    job: "_Job | None" = None
    deadline: float = math.inf


@dataclass(eq=False)
class _Job:
    group: list[str]
    answer: Answer | None = None


class Workers:
    def __init__(self, site: Site, count: int, timeout: float | None) -> None:
        self._site, self._count, self._timeout = site, count, timeout
        self._workers: list[_Worker] = []

    def map(self, request: Payload, groups: list[list[str]]) -> Iterator[Answer]:
        """Each group's answer, in order. It may be called again between two of them."""
        content, begun = request.to_bytes(), 0
        jobs = {place: _Job(group) for place, group in enumerate(groups)}
        for place in range(len(groups)):
            while True:
                last = min(len(groups), place + _AHEAD * self._count)
                while begun < last and (worker := self._idle()):
                    self._start(worker, jobs[begun], request, content)
                    begun += 1
                if (answer := jobs[place].answer) is not None:
                    break
                self._collect()
            del jobs[place]
            yield answer

    def close(self) -> None:
        for worker in list(self._workers):
            self._end(worker)

    def _idle(self) -> _Worker | None:
        idle = next((worker for worker in self._workers if worker.job is None), None)
        if idle is None and len(self._workers) < self._count:
            context = multiprocessing.get_context("fork")
            ours, theirs = context.Pipe()
            inherited = [ours, *(worker.pipe for worker in self._workers)]
            process = context.Process(target=_serve, args=(self._site, theirs, inherited))
            with warnings.catch_warnings(action="ignore"):  # of threads, none of which it needs
                process.start()
            theirs.close()
            self._workers.append(idle := _Worker(process, ours))
        return idle

    def _start(self, worker: _Worker, job: _Job, request: Payload, content: bytes) -> None:
        worker.job, worker.deadline = job, time.monotonic() + (self._timeout or math.inf)
        with suppress(OSError):  # it is dead, which `_collect` will find
            worker.pipe.send_bytes(b"" if worker.knows is request else content)
            worker.pipe.send_bytes(Payload({"group": job.group}).to_bytes())
        worker.knows = request

    def _collect(self) -> None:
        busy = [worker for worker in self._workers if worker.job is not None]
        left = min(worker.deadline for worker in busy) - time.monotonic()
        ready = wait([worker.pipe for worker in busy], min(max(left, 0), 3600))
        for worker in busy:
            job = worker.job
            assert job is not None
            if worker.pipe in ready:
                try:
                    failure = worker.pipe.recv_bytes().decode("utf-8", "replace")
                    job.answer = failure or [
                        Payload.from_bytes(worker.pipe.recv_bytes()) for _ in job.group
                    ]
                    worker.job = None
                except (EOFError, OSError):
                    job.answer = "Its process died."
                    self._end(worker)
            elif time.monotonic() > worker.deadline:
                job.answer = too_slow(self._timeout)
                self._end(worker)

    def _end(self, worker: _Worker) -> None:
        worker.process.kill()
        worker.process.join()
        worker.pipe.close()
        self._workers.remove(worker)


def _serve(site: Site, pipe: Connection, inherited: Sequence[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server takes it, and ends the workers
    torch.set_num_threads(1)  # OpenMP's other threads did not survive the fork
    for each in inherited:  # or this one would outlive a server that was killed
        each.close()
    request = Payload()
    with suppress(EOFError, OSError):
        while True:
            if content := pipe.recv_bytes():
                request = Payload.from_bytes(content)
            answer = attempt(site, request, Payload.from_bytes(pipe.recv_bytes()).facts["group"])
            failed = isinstance(answer, str)
            pipe.send_bytes(str(answer).encode("utf-8", "backslashreplace") if failed else b"")
            for reply in () if isinstance(answer, str) else answer:
                pipe.send_bytes(reply.to_bytes())
