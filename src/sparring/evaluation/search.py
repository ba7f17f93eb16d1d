"""The search at one eps: a race, then checks that its failures mean something."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparring.attacks.climb import Pace, climb_for
from sparring.attacks.driver import drive
from sparring.attacks.oracle import OutOfTime
from sparring.attacks.square import Square
from sparring.core.rows import row_sum
from sparring.evaluation.efforts import OPENING, Effort, Round
from sparring.evaluation.ledger import Ledger
from sparring.evaluation.race import Entrants, Race
from sparring.evaluation.survey import Route, Survey
from sparring.tasks.classification import Goal, margin
from sparring.threats import Ball

_GLIMPSE, _TRIAL = 6, 300  # queries: for every standing image, and for a doubtful one
_DOUBT = 0.6  # the share of the gradients' gain at which a glimpse casts doubt on them
# By how much queries must gain more. Among single pixels they compete with sound gradients.
_BEATEN = {"linf": 1.25, "l2": 1.25, "l1": 2.5, "l0": 2.5}
_RETRIAL = Round("long shots", Pace(15), "rim", rivals=2)
_UNLIMITED = Ball("linf", 1.0)


class Search:
    def __init__(
        self, entrants: Entrants, ball: Ball, start: Tensor, survey: Survey, ledger: Ledger
    ) -> None:
        self.race = Race(entrants, ball, ball.project(entrants.x, start), survey.judge, ledger)
        self.ball, self.survey, self.ledger = ball, survey, ledger
        self.doubts = [""] * len(entrants)  # why a standing image is inconclusive
        self._route = torch.zeros_like(entrants.goal.label)  # the one that served each image best

    def run(self, effort: Effort, on_round: Callable[[float], None]) -> None:
        race = self.race
        try:
            for number, route in enumerate(self.survey.routes):
                self._try_route(number, route, effort, on_round)
            if not effort.queries:
                raise OutOfTime
            self._check(effort)
        except OutOfTime:
            self._doubt(race.standing, "time-limit")
        self._doubt(~race.finite, "non-finite-outputs")

    def _try_route(
        self, number: int, route: Route, effort: Effort, on_round: Callable[[float], None]
    ) -> None:
        """The first route runs the whole race; a later one, only where its opening did better."""
        race, before = self.race, self.race.gain
        among = race.standing
        rounds = [round for round in effort.rounds if round.norm in (None, self.ball.norm)]
        total = sum(round.work for round in rounds)
        done = 0.0
        for place, round in enumerate(rounds):
            if number and place == len(OPENING):
                among = among & (race.gain > 1.02 * before)
            race.run(round, route.oracle, among, salt=1000 * number + place)
            done += round.work
            on_round((number + done / total) / len(self.survey.routes))
        if number:
            rescued = race.gain > 1.5 * before
            self._route[rescued] = number
            code = "transfer-beats-gradients" if route.name == "transfer" else "masked-gradients"
            self.ledger.add("finding", code, int(rescued.sum()))
        if route.oracle.met_bad_gradient:
            self.ledger.add("finding", "non-finite-gradients", 1)

    def _check(self, effort: Effort) -> None:
        race = self.race
        if not self.survey.has_gradients:
            self._query("queries", race.standing, effort.queries)
            self._doubt(race.standing, "no-gradients")
            return

        gain = race.gain
        glimpse = self._query("self-checks", race.standing, _GLIMPSE)
        doubtful, stuck = (torch.zeros_like(race.standing) for _ in range(2))
        for number, route in enumerate(self.survey.routes):
            served = self._route == number
            # An image that is far from falling has had few steps, too few to judge gradients by.
            race.run(_RETRIAL, route.oracle, served & (glimpse >= _DOUBT * gain), salt=-2)
            if len(images := (race.standing & served).nonzero()[:, 0]):
                with self.ledger.stage("self-checks"):
                    doubtful[images] = self._slope_misleads(route, images)
                    stuck[images] = self._survives_anything(route, images)
        gain = race.gain
        doubtful |= glimpse > _DOUBT * gain
        stuck |= gain <= 0

        queried = self._query("queries", race.standing & (doubtful | stuck), _TRIAL)
        close = race.standing & ((queried > gain) | stuck)
        queried = torch.maximum(queried, self._query("queries", close, effort.queries))
        beaten = queried > _BEATEN[self.ball.norm] * gain
        self.ledger.add("finding", "queries-beat-gradients", int((beaten & ~race.standing).sum()))
        # Queries may have reached ground on which the gradient works.
        polish = Round("polish", Pace(20, reach=0.5, softness=0.1), "best")
        race.run(polish, self.survey.routes[0].oracle, close, salt=-1)
        self._doubt(beaten, "queries-beat-gradients")
        self._doubt(stuck, "attack-failed")

    def _query(self, name: str, among: Tensor, queries: int) -> Tensor:
        """Run Square, and return what it gained on each image's lead."""
        race, oracle = self.race, self.survey.queries
        gain = torch.full_like(race.gain, -torch.inf)
        if len(images := among.nonzero()[:, 0]):
            square = Square(self.ball.eps, norm=self.ball.norm, steps=queries)
            state = race.fresh_state(images, f"square {queries}")
            best = race.attack(name, square, oracle, state)
            value = best.merit
            if self.survey.judge.random:  # the best of many draws flatters
                with self.ledger.stage(name):
                    value = oracle.read(best.point, state.goal, margin).value
            gain[images] = value - race.first[images].amax(1)
        return gain

    def _slope_misleads(self, route: Route, images: Tensor) -> Tensor:
        """Whether half a step gains less than a tenth of what the gradient promises."""
        state = self.race.fresh_state(images, "slope")
        goal = Goal(state.goal.label, self.race.first[images].argmax(1), state.goal.targeted)
        here = route.oracle.read(state.x, goal, margin, 0)
        point = self.ball.step(state.x, here.gradient, self.ball.eps / 2)
        point = self.ball.project(state.x, point)
        promised = row_sum(here.gradient * (point - state.x)).flatten()
        return route.oracle.read(point, goal, margin).value - here.value < 0.1 * promised

    def _survives_anything(self, route: Route, images: Tensor) -> Tensor:
        """Whether the attack fails even when it may change the image at will."""
        state = self.race.fresh_state(images, "unlimited")
        survives = torch.ones_like(images, dtype=torch.bool)
        for pace, random_start in (
            (Pace(1, 0.5), False),
            (Pace(20, 0.4), False),
            (Pace(100, 0.3), True),
        ):
            if not len(rows := survives.nonzero()[:, 0]):
                break
            part = state.select(rows)
            if random_start:
                part = part.at(_UNLIMITED.sample(part.x, part.keys))
            best = drive(climb_for(_UNLIMITED, pace), route.oracle, part, stop_early=True)
            survives[rows] = ~best.success
        return survives

    def _doubt(self, among: Tensor, reason: str) -> None:
        for image in (among & self.race.standing).nonzero()[:, 0].tolist():
            self.doubts[image] = self.doubts[image] or reason
