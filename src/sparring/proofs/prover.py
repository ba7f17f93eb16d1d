"""Proofs that an image keeps its lead over each aim, from the cheapest method to the dearest."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import torch
from torch import Tensor

from sparring.core.model import Model
from sparring.proofs.branching import Branching
from sparring.proofs.crown import Crown, Workshop
from sparring.proofs.intervals import FOLDED_WEIGHTS, Intervals
from sparring.proofs.layers import Conv, Dense
from sparring.proofs.lowering import lowered
from sparring.proofs.rows import Rows
from sparring.proofs.tracing import Unsupported, trace
from sparring.tasks.classification import ClassGoal
from sparring.tasks.goal import Goal
from sparring.threats import Ball

Method = Literal["linear bounds", "tuned bounds", "branching"]

# The model that gives the verdicts may differ from the trace by this share of the largest score,
# as a file's runtime does from its conversion. A lead must exceed twice as much.
AGREEMENT = 1e-4
_SOFTMAX_TIE = 1e-5  # a lead that a softmax in float32 may round away
_GROUP_VALUES = 2**20  # in all the layers, of the images whose intervals are found together
_MOST_VALUES = 2**26  # in all the layers, of one image: its boxes take 24 bytes for each
_RIVAL_STEPS, _UNIT_STEPS = 30, 8
INTERVAL_PASSES = 3  # for the middles, the radii and the rounding


class Prover:
    """Raises `Unsupported` for a model that it cannot bound."""

    def __init__(self, model: Model, on_work: Callable[[], None] = lambda: None) -> None:
        """`on_work` is called before each pass back through the layers, and may raise."""
        traced = trace(model)
        try:
            torch.zeros(1, dtype=torch.float64, device=traced.device)
        except (TypeError, RuntimeError) as error:
            reason = "bounds need float64, which this device lacks (try --device cpu)"
            raise Unsupported(reason) from error
        with torch.no_grad():
            self.network = lowered(traced, torch.float64)
        if self.network.values > _MOST_VALUES:
            raise Unsupported("it is too large for its bounds to fit in memory")
        self.workshop = Workshop(self.network.in_float32(), on_work)
        layers = [layer for layer in self.network.layers if isinstance(layer, Conv | Dense)]
        # The multiplications of one image's pass.
        self._pass_work = self.network.values + sum(e.terms * math.prod(e.shape) for e in layers)

    def scores(self, x: Tensor) -> Tensor:
        """The traced network's, before its ending."""
        return torch.cat([self.network(x[rows].double()) for rows in self._groups(len(x))])

    def agrees(self, scores: Tensor, judged: Tensor) -> Tensor:
        """For each image, whether the model's scores are the traced network's."""
        allowed, judged = AGREEMENT * scores.abs().amax(1), judged.double().flatten(1)
        if self.network.ending == "softmax":  # float32 ends at about exp(-87)
            scores, judged = (each.log_softmax(1).clamp_min(-80) for each in (scores, judged))
            allowed = 2 * allowed + _SOFTMAX_TIE
        elif self.network.ending == "log":
            scores, judged = scores.clamp_min(0), judged.exp()
        elif self.network.ending == "sigmoid":
            scores, judged, allowed = scores.sigmoid(), judged.sigmoid(), allowed + _SOFTMAX_TIE
        return (scores - judged).abs().amax(1) <= allowed

    def needed(self, scores: Tensor) -> Tensor:
        """The lead that counts as a proof, for images with these scores."""
        return 2 * AGREEMENT * scores.abs().amax(1) + _SOFTMAX_TIE * bool(self.network.ending)

    def by_intervals(self, x: Tensor, goal: Goal, ball: Ball) -> Tensor:
        """N x aims: how far each margin of a `linear` goal stays below 0, all over the ball."""
        groups = self._groups(len(x))
        leads = [_leads(self._around(x[rows], ball), goal.select(rows)) for rows in groups]
        return torch.cat(leads).nan_to_num(-math.inf, math.inf, -math.inf)

    def attempt(self, x: Tensor, goal: Goal, ball: Ball, needed: float) -> "Attempt":
        return Attempt(Crown(self._around(x[None], ball), self.workshop), goal, needed)

    def passes_of(self, attempt: "Attempt") -> int:
        """What it has cost, in forward passes of as many multiplications."""
        return INTERVAL_PASSES + math.ceil(attempt.crown.spent / self._pass_work)

    def _around(self, x: Tensor, ball: Ball) -> Intervals:
        return Intervals.around(self.network, x.double(), ball, rounded=True)

    def _groups(self, count: int) -> Iterator[slice]:
        size = max(1, _GROUP_VALUES // (self.network.values + FOLDED_WEIGHTS // 4))
        return (slice(start, start + size) for start in range(0, count, size))


def _leads(intervals: Intervals, goal: Goal) -> Tensor:
    if isinstance(goal, ClassGoal):
        return intervals.leads(goal.label).nan_to_num(-math.inf, -math.inf)
    return -torch.maximum(*map(goal.margins, intervals.boxes[-1]))  # each rests on one output


class Attempt:
    """One image's. Each method builds on the boxes that those before it have tightened."""

    def __init__(self, crown: Crown, goal: Goal, needed: float) -> None:
        self.crown, self.goal, self.needed = crown, goal, needed
        self._last = len(crown.layers) - 1

    def improved(self, method: Method, leads: Tensor, rivals: Tensor, work: float) -> Tensor:
        """`leads` for each class, raised for those of `rivals` that about `work` suffices for."""
        crown, leads = self.crown, leads.clone()
        crown.work = int(work)
        if method == "branching":
            for rival in self._open(leads, rivals):
                rows, constant = self._rows(rival[None])
                if not Branching(crown, rows.weights[0], self.needed - float(constant)).proves():
                    break
                leads[rival] = math.nextafter(self.needed, math.inf)
            return leads
        if method == "tuned bounds":  # the last rows alone are cheap, and often enough
            self._raise(leads, rivals, _RIVAL_STEPS)
        if len(self._open(leads, rivals)):
            crown.tighten(_UNIT_STEPS if method == "tuned bounds" else 0)
            leads = leads.fmax(_leads(crown.intervals, self.goal)[0])
            self._raise(leads, rivals, _RIVAL_STEPS if method == "tuned bounds" else 0)
        return leads

    def _open(self, leads: Tensor, rivals: Tensor) -> Tensor:
        """The furthest from a proof first."""
        rivals = rivals[leads[rivals] <= self.needed]
        return rivals[leads[rivals].argsort(stable=True)]

    def _raise(self, leads: Tensor, rivals: Tensor, steps: int) -> None:
        crown = self.crown
        rivals = self._open(leads, rivals)[: crown.affordable(self._last, steps)]
        for some in rivals.split(crown.cost(self._last).slice) if len(rivals) else ():
            rows, constants = self._rows(some)
            bounds = crown.bound(self._last, rows, steps, 1.5 * self.needed - constants)
            leads[some] = leads[some].maximum(bounds + constants)

    def _rows(self, rivals: Tensor) -> tuple[Rows, Tensor]:
        """The lead over each of these aims, as weights on the scores and a constant."""
        shape, like = self.crown.layers[-1].shape, self.crown.intervals.boxes[0].lower
        with torch.enable_grad():
            scores = like.new_zeros(len(rivals), *shape).requires_grad_()
            leads = -self.goal.select(torch.zeros_like(rivals)).aimed(rivals).margin(scores)
            (weights,) = torch.autograd.grad(leads.sum(), scores)
        return Rows(weights, shape), leads.detach()
