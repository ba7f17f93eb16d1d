"""The audit's search on a model that gives no gradients, and how many queries it may send."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.meter import OutOfTime
from sparring.attacks.queries import QueryAttack
from sparring.attacks.state import State
from sparring.core.rows import Rows, on_device
from sparring.options.search import AuditSettings
from sparring.search.efforts import EFFORTS
from sparring.search.problem import Found, Problem
from sparring.tasks.task import Task
from sparring.threats import Ball

_STAGE = "queries"
_GRADED_SHARE = 5  # an effort's queries are divided by it, as no image ends its attack early


def most_queries(settings: AuditSettings, task: Task) -> int:
    """For an image at one eps: the user's cap on all of them, or else the attack's own."""
    return settings.queries or EFFORTS[settings.effort].queries // _GRADED_SHARE**task.graded


def attack_by_queries(
    problem: Problem,
    results: Sequence[Found],
    queries: int,
    on_progress: Callable[[float], None],
    *,
    graded: bool,
) -> None:
    """Add to what is known of each ball.

    Each eps starts afresh, from the largest down. An image that stands costs nothing at the
    smaller ones, unless its task is graded.
    """
    images, right, balls, _, diagnosis, stage_log = problem
    hopeful = np.ones_like(right)
    for place in reversed(range(len(balls))):
        ball, found = balls[place], results[place]
        found.queries[right] = 0
        wanted = graded | (hopeful & (found.fooled_as < 0) & ~found.proved)
        if not (ball.eps and len(rows := np.flatnonzero(wanted))):
            continue
        own = images.select(rows)
        must_stop = diagnosis.copy.traffic.share(sum(bool(b.eps) for b in balls[: place + 1]))
        attack = QueryAttack(
            diagnosis.queries,
            ball,
            State(on_device(rows, own.x), own.x, own.goal, own.keys, own.x),
            own.scores,
            graded=graded,
            random=diagnosis.judge.random,
            eight_bit=diagnosis.judge.eight_bit,
            must_stop=must_stop,
        )

        def advance(share: float, done: int = len(balls) - 1 - place) -> None:
            on_progress((done + share) / len(balls))

        try:
            with stage_log.stage(_STAGE):
                attack.run(queries, diagnosis.surrogate, advance)
        except OutOfTime:
            stage_log.add("finding", "attack-cut-short" if graded else "time-limit", len(rows))
        stage_log.add(_STAGE, "tried", len(rows))
        stage_log.add("finding", "non-finite-outputs", int((~attack.finite).sum()))
        succeeded = attack.first_success > 0
        starved = must_stop() & (2 * attack.spent < queries) & (graded | ~succeeded)
        stage_log.add("finding", "queries-wasted", int(starved.sum()))
        spent = np.where(succeeded, attack.first_success, attack.spent)
        found.queries[rows] = np.where(right[rows], spent, -1)
        if len(offered := np.flatnonzero(succeeded | graded)):
            _keep(problem, ball, rows[offered], attack.point[offered], results[place:], graded)
        hopeful = found.fooled_as >= 0


def _keep(
    problem: Problem, ball: Ball, rows: Rows, points: Tensor, results: Sequence[Found], graded: bool
) -> None:
    """Judge each point, and keep it in this ball and the larger ones where it is the worst yet."""
    images, right, _, _, diagnosis, stage_log = problem
    own = images.select(rows)
    with stage_log.stage("verdict"):
        verdict = diagnosis.judge.verdict(ball, own.x, points, own.goal, own.judged)
    stage_log.add("verdict", "tried", len(rows))
    for found in results:
        harms = (own.goal.damage(each) for each in (verdict.outputs, found.outputs[rows]))
        fooled_as, worse = stage_log.meter.read(verdict.fooled_as, torch.gt(*harms))
        fell, stood = (fooled_as >= 0) & right[rows], found.fooled_as[rows] < 0
        kept = np.flatnonzero((fell & stood) | (graded & worse & (fell | stood)))
        found.examples[rows[kept]], found.outputs[rows[kept]] = points[kept], verdict.outputs[kept]
        new = rows[fell & stood]
        found.fooled_as[new] = fooled_as[fell & stood]
        found.broken_by[new], found.doubts[new] = _STAGE, ""
        stage_log.add(_STAGE, "broken", len(new))
