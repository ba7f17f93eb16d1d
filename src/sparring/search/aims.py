"""The search over (image, aim) pairs at one eps: passes go to those nearest to falling."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.ascent import Schedule, ShrinkingAscent, ascent_for
from sparring.attacks.driver import Best, drive, walk
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core import randomness
from sparring.core.rows import Mask, Rows, on_device
from sparring.search.diagnosis import Route
from sparring.search.efforts import Round
from sparring.search.judge import Judge
from sparring.search.margins import Margins, Values, best_row_of_each
from sparring.search.problem import Originals
from sparring.search.stage_log import StageLog
from sparring.tasks.goal import NO_ANSWER
from sparring.threats import Ball

_GROUP_BATCHES = 4  # rows that step together, in batches: more saves calls, fewer stay in cache
_SETTLING = Schedule(2, reach=0.1, softness=0.01)  # after a shrinking ascent


class AimSearch:
    """Points stay on the device, and all that decides what to do next is on the host.

    An attack's success is only a claim. Claims wait, so that the judge gets many at once.
    """

    def __init__(
        self, originals: Originals, ball: Ball, start: Tensor, judge: Judge, stage_log: StageLog
    ) -> None:
        self.originals, self.ball, self.judge, self.stage_log = originals, ball, judge, stage_log
        self.meter, count = stage_log.meter, len(originals)
        (first,) = self.meter.read(originals.goal.margins(originals.scores))
        self.margins = Margins(first, scouts_all=originals.goal.scouts_all)
        self.best_point = start.clone()  # each image's; once it is broken, its example
        self.best_scores = torch.full_like(originals.scores, math.nan)  # once it has moved
        self._pairs = _PairPoints(self.margins.first.shape, start)

        self.fooled_as = np.full(count, NO_ANSWER)
        self.judged = originals.judged.clone()  # the outputs at each example
        self.broken_by = np.full(count, "", object)
        self.finite = np.ones(count, bool)
        self._claims, self._claimed_by = start.clone(), np.full(count, "", object)
        # A patient image climbs past its first success, which the judge is likely to reject.
        self._patient = np.full(count, judge.random)
        self._proved = np.zeros(count, bool)
        self._tried: dict[str, Mask] = {}

    @property
    def broken(self) -> Mask:
        return self.fooled_as >= 0

    @property
    def standing(self) -> Mask:
        """Neither broken, nor claimed to be, nor proved."""
        gone: Mask = self.broken | self._claimed_by.astype(bool) | self._proved
        return ~gone

    def run(
        self,
        rounds: Sequence[Round],
        route: Route,
        among: Mask,
        *,
        salt: int,
        on_round: Callable[[Round], None] = lambda round: None,
    ) -> None:
        """Run rounds on the standing images within `among`. `salt` sets the first one's draws."""
        reached = np.zeros(len(among), int)  # an image that is rejected goes on from there
        while among.any():
            for place, round in enumerate(rounds):
                oracle = route.coarse if round.coarse and route.coarse else route.oracle
                due = among & (reached <= place)
                for repeat in range(round.repeats):
                    reached[due & self.standing] = place
                    self._round(round, oracle, due & self.standing, salt + place, repeat)
                    self.settle(among & self._patient)
                on_round(round)
            among, on_round = self.settle(among), lambda round: None

    def attack(self, name: str, attack: Stepper, oracle: Oracle, state: State) -> Best:
        """Drive any attack on rows whose owners are images of this search, and judge the result."""
        best, images = self._drive(name, attack, oracle, state)
        among, hasty = np.zeros_like(self.finite), ~self._patient
        among[images] = True
        if len(again := np.flatnonzero((self.settle(among) & hasty)[images])):
            self.attack(name, attack, oracle, state.select(on_device(again, state.x)))
        return best

    def offer(self, name: str | None, images: Rows, points: Tensor) -> None:
        """Put one point for each of these images to the judge. `name` is the stage to credit."""
        if not len(images):
            return
        own = self.originals.select(images)
        points = self.judge.as_sent(self.ball, own.x, points)
        with self.stage_log.stage("verdict"):
            verdicts, outputs = self.judge.verdict(self.ball, own.x, points, own.goal, own.judged)
        self.stage_log.add("verdict", "tried", len(images))
        self.fooled_as[images] = self.meter.read(verdicts)[0]
        self._patient[images] |= ~self.broken[images]
        upheld = np.flatnonzero(self.broken[images])
        self.best_point[images[upheld]] = points[upheld]
        self.judged[images[upheld]] = outputs[upheld]
        if name:
            self.credit(images[upheld], [name] * len(upheld))

    def settle(self, among: Mask) -> Mask:
        """Have the judge see the claims within `among`. It returns those that are rejected."""
        claimed: Mask = among & self._claimed_by.astype(bool)
        if len(images := np.flatnonzero(claimed)):
            self.offer(None, images, self._claims[images])
            upheld = np.flatnonzero(claimed & self.broken)
            self.credit(upheld, list(self._claimed_by[upheld]))
            self._claimed_by[images] = ""
        return claimed & ~self.broken

    def credit(self, images: Rows, names: Sequence[str]) -> None:
        self.broken_by[images] = names
        for name in names:
            self.stage_log.add(name, "broken", 1)

    def drop_proved(self, pairs: Mask, ceilings: Values) -> None:
        """Take the proved `pairs` out. `ceilings` are the most that each margin can be."""
        self._proved[:] = pairs.all(1)
        self.margins.drop_proved(pairs, ceilings)

    def adopt(self, images: Rows, other: "AimSearch") -> None:
        """Take the outcome of another search, on these images."""
        self.fooled_as[images], self.broken_by[images] = other.fooled_as, other.broken_by
        self.best_point[images], self.judged[images] = other.best_point, other.judged

    def fresh_state(self, images: Rows, purpose: str, width: int = 1) -> State:
        """So many rows for each of these images, at the clean image."""
        owner = on_device(images.repeat(width), self.best_point)
        chosen, lane = self.originals.select(owner), torch.arange(len(owner)).to(owner) % width
        keys = randomness.derive(chosen.keys, purpose, lane)
        return State(owner, chosen.x, chosen.goal, keys, chosen.x)

    def groups(self, images: Rows, width: int) -> Iterator[slice]:
        """Slices of ascending `images` that step together, with so many rows for each entry.

        All of an image's rows stop when one succeeds, so it is parted only to save memory.
        """
        size = max(1, _GROUP_BATCHES * (self.meter.batch_size or len(images)) // width)
        start = 0
        while start < len(images):
            end = int(images.searchsorted(images[min(start + size, len(images)) - 1], "right"))
            if self.meter.most_rows:
                end = min(end, start + max(1, self.meter.most_rows // width))
            yield slice(start, end)
            start = end

    def _round(self, round: Round, oracle: Oracle, among: Mask, salt: int, repeat: int) -> None:
        if not among.any():
            return
        outside = round.start == "outside"
        attack = ascent_for(self.ball, _SETTLING if outside else round.schedule)
        images, aims = self.margins.chosen(round, np.flatnonzero(among))
        for rows in self.groups(images, round.restarts):
            if not self.standing[images[rows]].any():  # the rest of a parted image, which fell
                continue
            state = self._state(
                round, images[rows], aims if aims is None else aims[rows], salt, repeat
            )
            if outside:
                shrinking = ShrinkingAscent(self.ball, round.schedule, round.schedule.steps)
                with self.stage_log.stage(round.name):
                    state = state.at(walk(shrinking, oracle, state))
            self._drive(round.name, attack, oracle, state)

    def _state(
        self, round: Round, images: Rows, aims: Rows | None, salt: int, repeat: int
    ) -> State:
        """Each pair's restarts, in rows next to each other."""
        restart = np.tile(np.arange(round.restarts), len(images))
        images = images.repeat(round.restarts)
        owner = on_device(images, self.best_point)
        x, goal = self.originals.x[owner], self.originals.goal.select(owner)
        keys = randomness.derive(self.originals.keys[owner], salt, repeat)
        best = self.best_point[owner]
        if aims is not None:
            aims = aims.repeat(round.restarts)
            goal = goal.aimed(aim := on_device(aims, x))
            keys = randomness.derive(keys, aim)
            self._pairs.recall(images, aims, best)
        keys = randomness.derive(keys, on_device(restart, x))

        point = best if round.start == "best" else x
        if round.start in ("rim", "mutant"):
            point = self.ball.sample(x, keys, rim=True)
        if round.start == "mutant":
            box = _random_box(best, randomness.derive(keys, "box"))
            point = self.ball.project(x, torch.where(box, point, best))
        return State(owner, x, goal, keys, point)

    def _drive(self, name: str, attack: Stepper, oracle: Oracle, state: State) -> tuple[Best, Rows]:
        """It returns each row's image too. What it finds is recorded, and claimed."""
        hasty = on_device(~self._patient, state.x)[state.owner]
        with self.stage_log.stage(name):
            best = drive(attack, oracle, state, stop_early=hasty)
        goal, aim = self.originals.goal.select(state.owner), state.goal.aim
        answers = goal.answers(best.scores)
        margins = goal.margins(best.scores).masked_fill(answers[:, None] == NO_ANSWER, -math.inf)
        images, aims, found, met, finite = self.meter.read(
            state.owner,
            state.owner if aim is None else aim,
            margins,
            goal.met_by(answers),
            best.finite,
        )
        tried = self._tried.setdefault(name, np.zeros_like(self.finite))
        self.stage_log.add(name, "tried", len(np.unique(images[~tried[images]])))
        tried[images] = True
        self.finite[images[~finite]] = False

        for_pair, their_aims, rows = self.margins.record(
            images, None if aim is None else aims, found
        )
        self._pairs.keep(images[for_pair], their_aims, best.point[for_pair])
        self.best_point[images[rows]] = best.point[rows]
        self.best_scores[images[rows]] = best.scores[rows]
        # A tie may fall either way, and a margin may miss what decoding does: the judge sees both.
        lead = np.where(met, found.max(1).clip(0), found.max(1))
        rows = best_row_of_each(images, lead)
        rows = rows[lead[rows] >= 0]
        self._claims[images[rows]], self._claimed_by[images[rows]] = best.point[rows], name
        return best, images


class _PairPoints:
    """The best point of each pair that has had a run."""

    def __init__(self, shape: tuple[int, ...], like: Tensor) -> None:
        self._slots, self._used = np.full(shape, -1), 0
        self._points = torch.empty_like(like)

    def keep(self, images: Rows, aims: Rows, points: Tensor) -> None:
        new = self._slots[images, aims] < 0
        self._slots[images[new], aims[new]] = self._used + np.arange(new.sum())
        self._used += int(new.sum())
        if (lacking := self._used - len(self._points)) > 0:
            more = points.new_empty(lacking + self._used // 2, *points.shape[1:])
            self._points = torch.cat([self._points, more])
        self._points[self._slots[images, aims]] = points

    def recall(self, images: Rows, aims: Rows, into: Tensor) -> None:
        """Write each pair's point, if it has one, into its row."""
        rows = np.flatnonzero((slots := self._slots[images, aims]) >= 0)
        into[rows] = self._points[slots[rows]]


def _random_box(like: Tensor, keys: Tensor) -> Tensor:
    """N x 1 x H x W: a box with sides from a sixth to two thirds of the image's."""
    draws = randomness.uniform(keys, (2, 2, 1))  # rows x axis x (centre, size) x 1
    inside = [
        (torch.linspace(0, 1, length, device=like.device) - draws[:, axis, 0]).abs()
        <= 1 / 12 + draws[:, axis, 1] / 4
        for axis, length in enumerate(like.shape[2:])
    ]
    return inside[0][:, None, :, None] & inside[1][:, None, None, :]
