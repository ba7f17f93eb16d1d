"""The search for each image's worst point, in a task where the amount of damage matters.

Every image is attacked on all its aims at once, to the last step. Each eps starts from the point
of the one below, so that the damage never falls as eps grows.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.ascent import Schedule, ascent_for
from sparring.attacks.counting import climb_count
from sparring.attacks.driver import Best, drive
from sparring.attacks.meter import OutOfTime
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.search.problem import Found, Problem
from sparring.tasks.goal import Goal, loss
from sparring.threats import Ball

_STAGE = "all objects"
_JOLT = 0.1  # of the way to a random point of the ball


def schedule_of(steps: int, goal: Goal) -> Schedule:
    """Many aims pull in different ways, so steps are shorter than towards one."""
    plain = Schedule(steps, reach=min(1.5, 3.8 / steps**0.5), hold=1.0, softness=0.5, momentum=0.5)
    if goal.is_distance:  # whole steps are a power iteration, which finds the steepest way
        return replace(plain, reach=2.0, momentum=0.0)
    return replace(plain, softness=0.05, momentum=0.2, inertia=0.6) if goal.is_ranked else plain


def _climb_aims(ball: Ball, steps: int, oracle: Oracle, state: State) -> Best:
    ascent = ascent_for(ball, schedule_of(steps, state.goal), loss)
    return drive(ascent, oracle, state, stop_early=False)


def most_damaging(problem: Problem, on_progress: Callable[[float], None]) -> list[Found]:
    """For each ball."""
    images, right, balls, effort, diagnosis, stage_log = problem
    worst, results = Found.nothing(images), []
    x, goal, read = images.x, images.goal, stage_log.meter.read
    (damage,) = read(goal.damage(images.judged))
    rows, cut_short = torch.arange(len(x), device=x.device), effort.provisional

    def keep_if_worse(ball: Ball, points: Tensor) -> None:
        with stage_log.stage("verdict"):
            verdict = diagnosis.judge.verdict(ball, x, points, goal, images.judged)
        done = goal.damage(verdict.outputs).masked_fill(~ball.contains(x, points), -math.inf)
        harm, fooled_as = read(done, verdict.fooled_as)
        fell, stood = fooled_as >= 0, worst.fooled_as < 0
        worse = (harm >= damage) & np.isfinite(harm) & (fell | stood) | (fell & stood & right)
        kept = np.flatnonzero(worse)
        damage[kept], worst.examples[kept] = harm[kept], points[kept]
        worst.outputs[kept] = verdict.outputs[kept]
        worst.fooled_as[worse & right] = fooled_as[worse & right]
        worst.broken_by[fell & stood & right] = _STAGE
        stage_log.add(_STAGE, "broken", int((fell & stood & right).sum()))

    climb = climb_count if goal.is_count else _climb_aims
    own_steps = [math.ceil(share * effort.graded_steps) for share in goal.climbs]
    climbs = [
        (steps, route.oracle, number % 2 == 1)
        for route in diagnosis.routes
        for number, steps in enumerate(effort.counting_steps if goal.is_count else own_steps)
    ]
    for place, ball in enumerate(balls):
        try:
            for steps, oracle, is_across in climbs if ball.eps else ():
                # A box that fits its label exactly is on a peak, where the gradient is 0.
                elsewhere = ball.sample(x, randomness.derive(images.keys, "jolt"))
                start = 2 * x - worst.examples if is_across else worst.examples
                start = ball.project(x, start.lerp(elsewhere, _JOLT))
                with stage_log.stage(_STAGE):
                    best = climb(ball, steps, oracle, State(rows, x, goal, images.keys, start))
                stage_log.add(_STAGE, "tried", len(x))
                keep_if_worse(ball, diagnosis.judge.as_sent(ball, x, best.point))
                worst.doubts[~read(best.finite)[0]] = "non-finite-outputs"
        except OutOfTime:
            cut_short = True
        results.append(deepcopy(worst))
        on_progress((place + 1) / len(balls))
    stage_log.add("finding", "attack-cut-short", len(x) * cut_short)
    return results
