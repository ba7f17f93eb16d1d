"""Rows from several jobs in each call of the model, as an inference server batches its clients'.

A job is ordinary code that blocks in `ask`. Jobs take turns on one thread, in a fixed order, so
they need no locks and a run repeats exactly.
"""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from greenlet import getcurrent, greenlet
from torch import Tensor

from sparring.attacks.meter import CALLS_PER_READ, Book, Meter, OutOfTime
from sparring.tasks.goal import Goal, Objective, margin

Answer = tuple[Tensor, ...]  # each with the question's rows


class Question(NamedTuple):
    """Points to score; with a goal, an objective to take the gradient of too."""

    point: Tensor
    goal: Goal | None = None
    objective: Objective = margin
    softness: float = 0.0

    def select(self, rows: Tensor | slice) -> "Question":
        return self._replace(point=self.point[rows], goal=self.goal and self.goal.select(rows))


class Kind(NamedTuple):
    """Questions of one kind can share a call."""

    model: object
    gradient: Hashable = None  # how it is taken, if at all


Serve = Callable[[Sequence[Question]], Sequence[Answer]]  # in one call of the model


@dataclass(eq=False)
class _Request:
    question: Question
    serve: Serve
    kind: Kind
    deadline: float
    book: Book | None
    job: greenlet
    served: int = 0  # rows
    answers: list[Answer] = field(default_factory=list)

    @property
    def left(self) -> int:
        return len(self.question.point) - self.served


class _Job(greenlet):
    peers: int
    polled: float = -math.inf  # the meter's calls when it last took a read that could wait


def ask(meter: Meter, question: Question, serve: Serve, kind: Kind, deadline: float) -> Answer:
    """Within `together`, other jobs run meanwhile. Raises `OutOfTime` once past the deadline."""
    request = _Request(question, serve, kind, deadline, meter.book, getcurrent())
    if isinstance(request.job, _Job) and request.job.parent is not None and request.left:
        own = meter.deadline, meter.book
        try:
            request.job.parent.switch(request)
        finally:
            meter.deadline, meter.book = own
    while request.left or not request.answers:
        if time.monotonic() > deadline:
            raise OutOfTime
        _call(meter, [request])
    if len(request.answers) == 1:
        return request.answers[0]
    return tuple(map(torch.cat, map(list, zip(*request.answers, strict=True))))


def may_poll(meter: Meter) -> bool:
    """Whether this job may read which of its rows have ended. Jobs take turns at that."""
    job = getcurrent()
    if not (meter.asynchronous and isinstance(job, _Job)):
        return meter.may_read()
    if due := meter.may_read() and meter.calls >= job.polled + CALLS_PER_READ * job.peers:
        job.polled = meter.calls
    return due


def together(meter: Meter, jobs: Sequence[Callable[[], None]]) -> None:
    """Run the jobs to their ends, with their questions sharing calls. Any error ends them all."""
    if len(jobs) < 2 or isinstance(getcurrent(), _Job):
        for job in jobs:
            job()
        return
    own, started = (meter.deadline, meter.book), list(map(_Job, jobs))
    waiting: list[_Request] = []  # the oldest first

    def go_on(job: greenlet) -> None:
        request = job.switch()
        meter.deadline, meter.book = own
        if not job.dead:
            waiting.append(request)

    try:
        for each in started:
            each.peers = len(started)
            go_on(each)
        while waiting:
            now = time.monotonic()
            ready = [each for each in waiting if not each.left or now > each.deadline]
            for request in ready:
                waiting.remove(request)
                go_on(request.job)
            if not ready:
                _call(meter, _next(waiting, meter))
    finally:
        for each in started:
            each.throw()
        meter.deadline, meter.book = own


def _next(waiting: Sequence[_Request], meter: Meter) -> list[_Request]:
    """The kind that has waited longest, unless another can fill a call.

    Short requests go first. They come from long runs on few images, which would otherwise be left
    to the end, with nothing to share their calls.
    """
    kinds: dict[Kind, list[_Request]] = {}
    for request in waiting:
        kinds.setdefault(request.kind, []).append(request)
    if meter.asynchronous:  # room that is left in a call for gradients is as good as free
        for kind in [kind for kind in kinds if kind.gradient is not None]:
            kinds[kind] += kinds.pop(Kind(kind.model), [])
    room = meter.batch_size or math.inf
    chosen = max(kinds.values(), key=lambda own: sum(each.left for each in own) >= room)
    return sorted(chosen, key=lambda each: (each.kind.gradient is None, len(each.question.point)))


def _call(meter: Meter, requests: Sequence[_Request]) -> None:
    """One call of the model, on as many of these rows as fit; or none, if memory runs out."""
    room = meter.batch_size or sum(each.left for each in requests)
    questions: list[Question] = []
    for request in requests:
        rows = min(request.left, room)
        whole = rows == len(request.question.point)
        part = slice(request.served, request.served + rows)
        questions.append(request.question if whole else request.question.select(part))
        if not (room := room - rows):
            break
    shares = [len(each.point) for each in questions]
    size = meter.padded(sum(shares))
    if padding := size - sum(shares):
        device = questions[0].point.device
        questions.append(
            questions[0].select(torch.zeros(padding, dtype=torch.int64, device=device))
        )

    before = meter.forward, meter.backward
    try:
        answers = requests[0].serve(questions)
    except Exception as error:
        if not meter.shrinks_for(error, size):
            raise
        answers = ()
    else:
        meter.calls += 1
    for request, answer, rows in zip(requests, answers, shares, strict=False):
        request.answers.append(answer if request.question.goal else answer[:1])
        request.served += rows
    spent = meter.forward - before[0], meter.backward - before[1]
    shares[0] += padding
    for request, rows in zip(requests, shares, strict=False):
        if request.book and size:
            request.book(spent[0] * rows // size, spent[1] * rows // size)
    if meter.on_pass:
        meter.on_pass()
