"""EM routing and its gradient for the CPU, one image at a time.

Parents go in G groups of 16 lanes, L. Only the votes of one position and group exist at once, and
they stay in the cache. The backward pass makes them again, from each iteration's `Trace`.
"""

import inspect
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numba

from sparring.core.kernels import compiled_for_cpu
from sparring.nets.capsules import lanes
from sparring.nets.capsules.lanes import (
    exp,
    inner,
    lanes_at,
    lanes_of,
    larger,
    largest_lane,
    one_pose_at,
    plus_product,
    pose_at,
    pose_of,
    put,
    sum_of_lanes,
    sum_of_logs,
    sums_of_entries,
    transposed,
)
from sparring.nets.capsules.problem import TINY

Array = Any  # float32 in C order, unless it holds indices
Block = Any  # lanes or a pose

_NEVER = -3e38  # the score of a lane with no parent in it


class Arrays(NamedTuple):
    """`Learned`, laid out in lanes; or the gradients of that."""

    pose: Array  # N C 16
    activation: Array  # N C
    weight: Array  # G K 16 L; empty if its gradient is not wanted
    bias: Array  # as `weight`, or empty
    beta_v: Array  # G L
    beta_a: Array  # G L


class Plan(NamedTuple):
    children: Array  # P I
    slots: Array  # I: each child's weight
    shift: Array  # I 16, or empty
    first: Array  # C: a child's assignment to each of its parents, at the start
    live: Array  # G L: 1 for a parent, 0 for padding
    sharpness: Array  # T
    scale: float
    floor: float


class Trace(NamedTuple):
    mean: Array  # N T P G 16 L
    variance: Array  # N T P G 16 L
    total: Array  # N T P G L
    logit: Array  # N T P G L
    assignments: Array  # N T-1 P G I L, from each E step


class Scratch(NamedTuple):
    """A thread's own."""

    by_slot: Array  # I L: claims on the way forward, the gradients of scores on the way back
    gathered: Array  # C L: a maximum or a sum over each child's parents
    settled: Array  # C L: the last of those, over the lanes too
    d_claims: Array  # P G I L, on the way back


def _compiled(function: Callable[..., Any]) -> Any:
    # Numba's cache watches this file alone, and is named after the function.
    function.__qualname__ += f"_{zlib.crc32(inspect.getsource(lanes).encode()):x}"
    return compiled_for_cpu(function)


_inlined: Any = numba.njit(inline="always")


@_inlined
def _gap(given: Arrays, plan: Plan, n: int, child: int, g: int, i: int, away: Block) -> Block:
    """The child's votes less the mean, of which `away` is the negative."""
    slot = (g, plan.slots[i])
    gap = plus_product(away, one_pose_at(given.pose, (n, child)), pose_at(given.weight, slot))
    if len(given.bias):
        gap += pose_at(given.bias, slot)
    if len(plan.shift):
        gap += one_pose_at(plan.shift, (i,))
    return gap


@_inlined
def _assignment(plan: Plan, trace: Trace, n: int, t: int, p: int, g: int, i: int) -> Block:
    if t:
        return lanes_at(trace.assignments, (n, t - 1, p, g, i))
    return lanes_at(plan.live, (g,)) * plan.first[plan.children[p, i]]


@_inlined
def _sigmoid(logit: Block) -> Block:
    return 1 / (1 + exp(0 - larger(-80, logit)))


@_compiled
def forward(given: Arrays, plan: Plan, trace: Trace, work: Scratch, start: int, stop: int) -> None:
    for n in range(start, stop):
        for t in range(len(plan.sharpness)):
            work.gathered[:] = _NEVER
            for g in range(len(plan.live)):
                for p in range(len(plan.children)):
                    _fit_and_score(given, plan, trace, work, (n, t, p, g))
            if t < len(plan.sharpness) - 1:
                _share_out(plan, work, trace.assignments[n, t])


@_compiled
def _fit_and_score(
    given: Arrays, plan: Plan, trace: Trace, work: Scratch, at: tuple[int, int, int, int]
) -> None:
    """The M step of 16 parents, and their half of the E step."""
    n, t, p, g = at
    # Welford's running moments need one pass and do not cancel. TINY starts as a vote for 0.
    total, mass, away, squares = lanes_of(0), lanes_of(TINY), pose_of(0), pose_of(0)
    for i in range(len(plan.slots)):
        child = plan.children[p, i]
        claim = _assignment(plan, trace, n, t, p, g, i) * given.activation[n, child]
        pull = claim / (mass + claim)
        gap = _gap(given, plan, n, child, g, i, away)
        away -= pull * gap
        squares += pull * mass * gap * gap
        total += claim
        mass += claim
    put(trace.mean, at, -1 * away)
    variance = larger(0, squares - TINY * away * away) * (1 / mass) + plan.floor
    log_width = 0.5 * sum_of_logs(variance)
    cost = plan.scale * total * (16 * lanes_at(given.beta_v, (g,)) + log_width)
    logit = plan.sharpness[t] * (lanes_at(given.beta_a, (g,)) - cost)
    put(trace.variance, at, variance)
    put(trace.total, at, total)
    put(trace.logit, at, logit)
    if t == len(plan.sharpness) - 1:
        return

    # The Gaussian's 2 pi is the same for every parent, and cancels.
    peak = (
        sum_of_logs(_sigmoid(logit) + TINY) - log_width + (1 - lanes_at(plan.live, (g,))) * _NEVER
    )
    narrowness = 0.5 / variance
    for i in range(len(plan.slots)):
        child = plan.children[p, i]
        gap = _gap(given, plan, n, child, g, i, away)
        score = peak - inner(gap * narrowness, gap)
        put(trace.assignments, (n, t, p, g, i), score)
        put(work.gathered, (child,), larger(score, lanes_at(work.gathered, (child,))))


@_compiled
def _share_out(plan: Plan, work: Scratch, scores: Array) -> None:
    """Turn P G I L scores into assignments, by a softmax over all parents of each child."""
    for child in range(len(plan.first)):
        put(work.settled, (child,), largest_lane(lanes_at(work.gathered, (child,))))
        put(work.gathered, (child,), lanes_of(0))
    for p in range(len(plan.children)):
        for g in range(len(plan.live)):
            for i in range(len(plan.slots)):
                child = plan.children[p, i]
                weight = exp(lanes_at(scores, (p, g, i)) - lanes_at(work.settled, (child,)))
                put(scores, (p, g, i), weight)
                put(work.gathered, (child,), lanes_at(work.gathered, (child,)) + weight)
    for child in range(len(plan.first)):
        put(work.settled, (child,), 1 / sum_of_lanes(lanes_at(work.gathered, (child,))))
    for p in range(len(plan.children)):
        for g in range(len(plan.live)):
            for i in range(len(plan.slots)):
                share = lanes_at(work.settled, (plan.children[p, i],))
                put(scores, (p, g, i), lanes_at(scores, (p, g, i)) * share)


@_compiled
def backward(
    given: Arrays,
    plan: Plan,
    trace: Trace,
    work: Scratch,
    d_routed: tuple[Array, Array],
    d: Arrays,
    start: int,
    stop: int,
) -> None:
    """Add to `d`, from the gradients of the last means (N P G 16 L) and logits (N P G L)."""
    for n in range(start, stop):
        for t in range(len(plan.sharpness) - 1, -1, -1):
            work.gathered[:] = 0
            for g in range(len(plan.live)):
                for p in range(len(plan.children)):
                    _pull_back(given, plan, trace, work, d_routed, d, (n, t, p, g))
            for child in range(len(plan.first)):
                put(work.settled, (child,), sum_of_lanes(lanes_at(work.gathered, (child,))))
                d.activation[n, child] += work.settled[child, 0]


@_compiled
def _pull_back(
    given: Arrays,
    plan: Plan,
    trace: Trace,
    work: Scratch,
    d_routed: tuple[Array, Array],
    d: Arrays,
    at: tuple[int, int, int, int],
) -> None:
    """`_fit_and_score` in reverse. `work` holds what the next iteration left."""
    n, t, p, g = at
    scored = t < len(plan.sharpness) - 1
    variance, total = pose_at(trace.variance, at), lanes_at(trace.total, at)
    precision, away = 1 / variance, -1 * pose_at(trace.mean, at)

    if scored:
        d_peak, d_mean, d_variance = lanes_of(0), pose_of(0), pose_of(0)
        for i in range(len(plan.slots)):
            child = plan.children[p, i]
            claim = lanes_at(trace.assignments, (n, t, p, g, i)) * given.activation[n, child]
            d_score = claim * (
                lanes_at(work.d_claims, (p, g, i)) - lanes_at(work.settled, (child,))
            )
            put(work.by_slot, (i,), d_score)
            d_peak += d_score
            gap = _gap(given, plan, n, child, g, i, away)
            d_mean += d_score * gap
            d_variance += d_score * gap * gap
        d_mean *= precision
        d_variance = 0.5 * precision * (d_variance * precision - d_peak)
        active = _sigmoid(lanes_at(trace.logit, at))
        d_logit = d_peak * active * (1 - active) / (active + TINY)
    else:
        d_mean, d_logit = pose_at(d_routed[0], (n, p, g)), lanes_at(d_routed[1], (n, p, g))
        d_variance = pose_of(0)

    d_cost = -plan.sharpness[t] * plan.scale * d_logit
    put(d.beta_a, (g,), lanes_at(d.beta_a, (g,)) + plan.sharpness[t] * d_logit)
    put(d.beta_v, (g,), lanes_at(d.beta_v, (g,)) + 16 * d_cost * total)
    d_total = d_cost * (16 * lanes_at(given.beta_v, (g,)) + 0.5 * sum_of_logs(variance))
    # From here on a claim's gradient is `level + sum(gap * (slope + curve * gap))`.
    inverse = 1 / (total + TINY)
    curve = (d_variance + 0.5 * d_cost * total * precision) * inverse
    slope = d_mean * inverse + 2 * TINY * inverse * curve * away
    level = d_total - inner(curve, variance - plan.floor)

    for i in range(len(plan.slots)):
        child, slot = plan.children[p, i], (g, plan.slots[i])
        gap = _gap(given, plan, n, child, g, i, away)
        assignment = _assignment(plan, trace, n, t, p, g, i)
        rise = slope + curve * gap
        d_claim = level + inner(gap, rise)
        put(work.d_claims, (p, g, i), d_claim)
        put(work.gathered, (child,), lanes_at(work.gathered, (child,)) + assignment * d_claim)
        d_vote = assignment * given.activation[n, child] * (rise + curve * gap)
        if scored:
            d_vote -= lanes_at(work.by_slot, (i,)) * gap * precision
        d_pose = plus_product(-0.0, d_vote, transposed(pose_at(given.weight, slot)))
        put(d.pose, (n, child), lanes_at(d.pose, (n, child)) + sums_of_entries(d_pose))
        if len(d.weight):
            pose = transposed(one_pose_at(given.pose, (n, child)))
            put(d.weight, slot, plus_product(pose_at(d.weight, slot), pose, d_vote))
        if len(d.bias):
            put(d.bias, slot, pose_at(d.bias, slot) + d_vote)
