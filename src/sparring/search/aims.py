"""A race of (image, aim) pairs at one eps: passes go to those nearest to falling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.attacks.ascent import Schedule, ShrinkingAscent, ascent_for
from sparring.attacks.driver import Best, drive, walk
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core import randomness
from sparring.core.rows import best_row_of_each
from sparring.search.efforts import Round
from sparring.search.judge import Judge
from sparring.search.stage_log import StageLog
from sparring.tasks.goal import NO_ANSWER, Goal
from sparring.threats import Ball

_GROUP_BATCHES = 4  # rows that step together, in batches: more saves calls, fewer stay in cache
_SETTLING = Schedule(2, reach=0.1, softness=0)  # after an approach
_ROUGHNESS = 2.0  # how far a rough image widens every `within`


@dataclass(frozen=True)
class Originals:
    """Images that are ready to be attacked."""

    x: Tensor
    goal: Goal
    keys: Tensor
    scores: Tensor  # the outputs with no attack, as the search sees them
    judged: Tensor  # and as the judge does

    def __len__(self) -> int:
        return len(self.x)

    def select(self, rows: Tensor) -> "Originals":
        own = (each[rows] for each in (self.keys, self.scores, self.judged))
        return Originals(self.x[rows], self.goal.select(rows), *own)


class AimSearch:
    def __init__(
        self, originals: Originals, ball: Ball, start: Tensor, judge: Judge, stage_log: StageLog
    ) -> None:
        self.originals, self.ball, self.judge, self.stage_log = originals, ball, judge, stage_log
        count = len(originals)
        self.first = originals.goal.margins(originals.scores)  # N x aims, with no attack
        self.best = self.first.clone()  # the highest margin seen for each pair
        self.best_point = start.clone()  # each image's best point; once it is broken, its example
        self.best_scores = torch.full_like(originals.scores, math.nan)  # once it has moved
        self._points: dict[tuple[int, int], Tensor] = {}  # the best point of each pair that ran

        self.fooled_as = torch.full_like(originals.keys, NO_ANSWER)
        self.judged = originals.judged.clone()  # the outputs at each example
        self.broken_by = [""] * count
        self.finite = torch.ones(count, dtype=torch.bool, device=start.device)
        # A patient image climbs past its first success, which the judge is likely to reject.
        self._patient = torch.full_like(self.finite, judge.random)
        self._first_run = torch.full_like(self.first, math.inf)  # each pair's margin after one run
        self._tried: dict[str, Tensor] = {}
        self._proved = torch.zeros_like(self.first, dtype=torch.bool)  # pairs that are proved
        self._room = torch.ones_like(self.first)  # how far bounds let each margin rise above 0

    @property
    def broken(self) -> Tensor:
        return self.fooled_as >= 0

    @property
    def standing(self) -> Tensor:
        """Neither broken nor proved."""
        return ~(self.broken | self._proved.all(1))

    @property
    def gain(self) -> Tensor:
        """The most that any of each image's margins has risen."""
        return (self.best - self.first).nan_to_num(0, 0, 0).amax(1)

    @property
    def roughness(self) -> Tensor:
        """The most that a pair gained after its first run, as a share of the image's gain.

        It is near 0 where the model is nearly linear. Elsewhere short climbs underrate a pair.
        """
        return ((self.best - self._first_run).amax(1) / self.gain).nan_to_num(0, 0, 0).clamp_(0, 1)

    def run(self, round: Round, oracle: Oracle, among: Tensor, *, salt: int) -> None:
        """Run a round on the standing images within the mask `among`. `salt` sets its draws."""
        outside = round.start == "outside"
        attack = ascent_for(self.ball, _SETTLING if outside else round.schedule)
        for repeat in range(round.repeats):
            images, rivals = self._selected(round, among & self.standing)
            for rows in _whole_images(images, self._group_rows() // round.restarts):
                state = self._state(round, images[rows], _rows_of(rivals, rows), salt, repeat)
                if outside:
                    with self.stage_log.stage(round.name):
                        point = walk(
                            ShrinkingAscent(self.ball, round.schedule, round.schedule.steps),
                            oracle,
                            state,
                        )
                    state = state.at(point)
                self.attack(round.name, attack, oracle, state)

    def attack(self, name: str, attack: Stepper, oracle: Oracle, state: State) -> Best:
        """Drive any attack on rows whose owners are this race's images, and judge the result."""
        tried = self._tried.setdefault(name, torch.zeros_like(self.finite))
        self.stage_log.add(name, "tried", len(state.owner[~tried[state.owner]].unique()))
        tried[state.owner] = True

        hasty = ~self._patient[state.owner]
        with self.stage_log.stage(name):
            best = drive(attack, oracle, state, stop_early=hasty)
        self._record(name, state, best)
        again = (hasty & self._patient[state.owner] & self.standing[state.owner]).nonzero()[:, 0]
        if len(again):
            self.attack(name, attack, oracle, state.select(again))
        return best

    def offer(self, name: str | None, images: Tensor, points: Tensor) -> None:
        """Put one point for each of these images to the judge. `name` is the stage to credit."""
        if not len(images):
            return
        own = self.originals.select(images)
        with self.stage_log.stage("verdict"):
            verdicts, outputs = self.judge.verdict(self.ball, own.x, points, own.goal, own.judged)
        upheld = verdicts >= 0
        self.stage_log.add("verdict", "tried", len(images))
        self.fooled_as[images] = verdicts
        self.best_point[images[upheld]], self.judged[images[upheld]] = (
            points[upheld],
            outputs[upheld],
        )
        self._patient[images[~upheld]] = True
        if name:
            self.stage_log.add(name, "broken", int(upheld.sum()))
            for image in images[upheld].tolist():
                self.broken_by[image] = name

    def drop_proved(self, pairs: Tensor, ceilings: Tensor) -> None:
        """Take the proved `pairs` out. `ceilings` are the most that each margin can be."""
        self._proved = pairs
        # Bounds that rule out none of an image's rivals say little of which is nearest.
        telling = (pairs & self.first.isfinite()).any(1) & (ceilings < math.inf).all(1)
        self._room = ceilings.clamp_min(1e-6).to(self.first).where(telling[:, None], 1.0)

    def adopt(self, images: Tensor, other: "AimSearch") -> None:
        """Take the outcome of another race, which these images ran."""
        self.fooled_as[images], self.best_point[images] = other.fooled_as, other.best_point
        self.judged[images] = other.judged
        for image, name in zip(images.tolist(), other.broken_by, strict=True):
            self.broken_by[image] = name

    def fresh_state(self, images: Tensor, purpose: str) -> State:
        """A row for each of these images, at the clean image."""
        chosen = self.originals.select(images)
        keys = randomness.derive(chosen.keys, purpose)
        return State(images, chosen.x, chosen.goal, keys, chosen.x)

    def _selected(self, round: Round, among: Tensor) -> tuple[Tensor, Tensor | None]:
        """The image, ascending, and the rival of each pair that takes part."""
        if not round.rivals:
            return among.nonzero()[:, 0], None
        own_gain = self.gain[:, None] if round.scouting else self.best - self.first
        missing = (-self.best / own_gain).nan_to_num(math.inf, math.inf)
        roughness = self.roughness
        bar = round.within * (1 + _ROUGHNESS * roughness.square())
        among = among & (roughness >= round.rough)
        # Until a pair has had a go, its bound is all that tells how fast it may rise.
        order = -self.best / self._room if round.scouting else -self.best
        order = order.masked_fill((missing > bar[:, None]) | self._proved, math.inf)
        nearest, rivals = order.sort(dim=1, stable=True)
        images, ranks = ((nearest[:, : round.rivals] < math.inf) & among[:, None]).nonzero().T
        return images, rivals[images, ranks]

    def _state(
        self, round: Round, images: Tensor, rivals: Tensor | None, salt: int, repeat: int
    ) -> State:
        chosen = self.originals.select(images)
        goal, keys = chosen.goal, randomness.derive(chosen.keys, salt, repeat)
        best = self.best_point[images]
        if rivals is not None:
            goal, keys = goal.aimed(rivals), randomness.derive(keys, rivals)
            for row, pair in enumerate(zip(images.tolist(), rivals.tolist(), strict=True)):
                if pair in self._points:
                    best[row] = self._points[pair]

        def restart(number: int) -> State:
            own_keys, point = randomness.derive(keys, number), best
            if round.start in ("image", "outside"):
                point = chosen.x
            elif round.start != "best":
                point = self.ball.sample(chosen.x, own_keys, rim=True)
            if round.start == "mutant":
                box = _random_box(best, randomness.derive(own_keys, "box"))
                point = self.ball.project(chosen.x, torch.where(box, point, best))
            return State(images, chosen.x, goal, own_keys, point)

        return State.concat([restart(number) for number in range(round.restarts)])

    def _record(self, name: str, state: State, best: Best) -> None:
        owner = state.owner
        self.finite[owner[~best.finite]] = False
        goal = self.originals.goal.select(owner)
        answers = goal.answers(best.scores)
        margins = goal.margins(best.scores).masked_fill(answers[:, None] == NO_ANSWER, -math.inf)
        lead, nearest = margins.max(1)

        rival = nearest if state.goal.aim is None else state.goal.aim
        own = margins.gather(1, rival[:, None])[:, 0]
        rows = best_row_of_each(owner * margins.shape[1] + rival, own)
        first_run = rows[self._first_run[owner[rows], rival[rows]] == math.inf]
        self._first_run[owner[first_run], rival[first_run]] = own[first_run]
        rows = rows[own[rows] > self.best[owner[rows], rival[rows]]]
        pairs = zip(owner[rows].tolist(), rival[rows].tolist(), strict=True)
        self._points.update(zip(pairs, map(torch.clone, best.point[rows]), strict=True))

        rows = best_row_of_each(owner, lead)
        ahead = rows[lead[rows] > self.best[owner[rows]].amax(1)]
        self.best_point[owner[ahead]] = best.point[ahead]
        self.best_scores[owner[ahead]] = best.scores[ahead]
        self.best.scatter_reduce_(0, owner[:, None].expand_as(margins), margins, "amax")
        # A tie may fall either way, and a margin may miss what decoding does: the judge sees both.
        lead = lead.where(~goal.met_by(answers), lead.clamp_min(0))
        rows = best_row_of_each(owner, lead)
        if len(rows := rows[lead[rows] >= 0]):
            self.offer(name, owner[rows], best.point[rows])

    def _group_rows(self) -> int:
        return _GROUP_BATCHES * (self.stage_log.meter.batch_size or len(self.originals))


def _rows_of(tensor: Tensor | None, rows: slice) -> Tensor | None:
    return None if tensor is None else tensor[rows]


def _whole_images(images: Tensor, size: int) -> Iterator[slice]:
    """Slices of about `size` rows that never part an image's rows, which stop together."""
    start = 0
    while start < len(images):
        last = images[min(start + max(size, 1), len(images)) - 1]
        end = int(torch.searchsorted(images, last, right=True))
        yield slice(start, end)
        start = end


def _random_box(like: Tensor, keys: Tensor) -> Tensor:
    """N x 1 x H x W: a box with sides from a sixth to two thirds of the image's."""
    draws = randomness.uniform(keys, (2, 2, 1))  # rows x axis x (centre, size) x 1
    inside = [
        (torch.linspace(0, 1, length, device=like.device) - draws[:, axis, 0]).abs()
        <= 1 / 12 + draws[:, axis, 1] / 4
        for axis, length in enumerate(like.shape[2:])
    ]
    return inside[0][:, None, :, None] & inside[1][:, None, None, :]
