"""Crossing from one class to another, and what the scores do on the way."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from sparring.attacks.ascent import Schedule, ascent_for
from sparring.attacks.driver import drive
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.core.rows import choose
from sparring.tasks.goal import Goal
from sparring.threats import Ball

Attempt = tuple[Schedule, Literal["image", "random", "given"]]  # and where it starts
BRIEF: Sequence[Attempt] = ((Schedule(1, 0.5), "image"), (Schedule(20, 0.4), "image"))
FULL: Sequence[Attempt] = (*BRIEF, (Schedule(100, 0.3), "random"))
# Long steps can jump over a goal that lies between two limits, as a box that is only to move does.
FULL_THEN_FINE: Sequence[Attempt] = (*FULL, (Schedule(40, 0.01), "given"))
_UNLIMITED = Ball("linf", 1.0)
_HALVINGS = 16


def cross(oracle: Oracle, state: State, attempts: Sequence[Attempt]) -> tuple[Tensor, Tensor]:
    """Attack with no limit on the change. For each row, a point and whether it meets the goal."""
    points, crossed = state.x.clone(), torch.zeros_like(state.owner, dtype=torch.bool)
    for schedule, start in attempts:
        if not len(rows := (~crossed).nonzero()[:, 0]):
            break
        part = state.select(rows)
        if start != "given":
            part = part.at(_UNLIMITED.sample(part.x, part.keys) if start == "random" else part.x)
        best = drive(ascent_for(_UNLIMITED, schedule), oracle, part, stop_early=True)
        met = part.goal.met_by(part.goal.answers(best.scores))
        points[rows], crossed[rows] = (
            best.point,
            best.success | (met & part.goal.lead(best.scores).lt(0)),
        )
    return points, crossed


def least_lead(
    scores: Callable[[Tensor], Tensor],
    inside: Tensor,
    outside: Tensor,
    goal: Goal,
    enough: Tensor | None = None,
) -> Tensor:
    """How near to a tie the scores come, as the way to the boundary is halved again and again.

    It ends early once every row is within `enough`.
    """
    least = inside.new_full((len(inside),), torch.inf)
    for _ in range(_HALVINGS):
        middle = inside.lerp(outside, 0.5)
        lead = goal.lead(scores(middle))
        least = least.fmin(lead.abs())
        if enough is not None and (least <= enough).all():
            break
        inside, outside = choose(lead > 0, inside, middle), choose(lead > 0, middle, outside)
    return least


def near_tie(scores: Tensor, precision: float, *, stepped: bool) -> Tensor:
    """For each image with these scores, the lead that sound scores get below at a boundary."""
    top = scores.amax(1, keepdim=True)
    spread = (top - scores).nan_to_num(0, 0, 0).amax(1)
    return (0.1 if stepped else 0.01) * spread + 4 * precision * top[:, 0].abs()


def hides_rivals(scores: Tensor) -> bool:
    """Whether most classes share the lowest score, and not the same ones at all of these points."""
    lowest = scores == scores.amin(1, keepdim=True)
    many = lowest.sum(1) >= max(2, scores.shape[1] / 2)
    return bool(many.all() and (lowest != lowest[0]).any())
