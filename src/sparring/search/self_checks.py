"""The search at one eps, with the checks that its failures mean something."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.ascent import Schedule
from sparring.attacks.meter import OutOfTime
from sparring.attacks.square import ParallelSquare, Square
from sparring.attacks.stream import together
from sparring.core.rows import Mask, Rows, on_device, row_sum
from sparring.search import boundaries
from sparring.search.aims import AimSearch
from sparring.search.diagnosis import Diagnosis, Route
from sparring.search.efforts import OPENING, Effort, Round
from sparring.search.margins import Values
from sparring.search.problem import Originals
from sparring.search.rounding import within_rounding
from sparring.search.stage_log import StageLog
from sparring.tasks.goal import margin
from sparring.threats import Ball

_GLIMPSE, _TRIAL = 6, 300  # queries: for every standing image, and for a doubtful one
_QUERY_WIDTH = 12  # of an image's queries at each step
_DOUBT = 0.6  # the share of the gradients' gain at which a glimpse casts doubt on them
# By how much queries must gain more. Among single pixels they compete with sound gradients.
_BEATEN = {"linf": 1.25, "l2": 1.25, "l1": 2.5, "l0": 2.5}
_CLEAR = 0.01  # the share of its gain by which a success is more than a near tie
_COHORTS = [0.05, 0.25]  # the shares of the images, nearest first, at which a new cohort begins
_RETRIAL = Round("long shots", Schedule(15), "rim", rivals=2, coarse=True)
# Queries may have reached ground on which the gradient works.
_POLISH = Round("polish", Schedule(20, reach=0.5, softness=0.1), "best")
_RESCUES = {"transfer": "transfer-beats-gradients", "votes": "votes-beat-gradients"}


class CheckedSearch:
    def __init__(
        self,
        originals: Originals,
        ball: Ball,
        start: Tensor,
        diagnosis: Diagnosis,
        stage_log: StageLog,
    ) -> None:
        start = ball.project(originals.x, start)
        self.search = AimSearch(originals, ball, start, diagnosis.judge, stage_log)
        self.ball, self.diagnosis, self.stage_log = ball, diagnosis, stage_log
        self.doubts = np.full(len(originals), "", object)  # why a standing image is inconclusive
        self.noticed: list[set[str]] = [set() for _ in self.doubts]  # warnings that it gave rise to
        self._route = np.zeros(len(originals), int)  # the one that served each image best
        self._jumps = np.zeros(len(originals), bool)  # its scores do, at a boundary

    def run(
        self,
        effort: Effort,
        on_progress: Callable[[float], None] = lambda share: None,
        after_opening: Callable[[], None] = lambda: None,
        *,
        trusted: bool = False,
        instead: Sequence[Round] = (),
    ) -> None:
        """A `trusted` search has had its failures checked already, on the plain scores.

        Rounds to run `instead` of the effort's begin with two that open the search, as those do.
        """
        search, routes = self.search, self.diagnosis.routes
        rounds = [each for each in instead or effort.rounds if self.ball.norm in each.norms]
        work, done = sum(round.work for round in rounds) * len(routes), [0.0]

        def advance(share: float, round: Round) -> None:
            done[0] += share * round.work
            on_progress(done[0] / work)

        def finish(cohort: Mask, share: float) -> None:
            for number, route in enumerate(routes):
                self._try_route(number, route, rounds, cohort, partial(advance, share))
            if not (effort.provisional or trusted):
                self._check(effort, cohort)

        try:
            if routes:
                opening, opened = rounds[: len(OPENING)], partial(advance, 1.0)
                search.run(opening, routes[0], search.standing, salt=0, on_round=opened)
                if len(rounds) > len(OPENING):
                    after_opening()
            cohorts = list(self._cohorts())
            shares = [float(each.sum() / search.standing.sum()) for each in cohorts]
            together(search.meter, list(map(partial, [finish] * len(cohorts), cohorts, shares)))
            if effort.provisional:
                self._doubt(search.standing, "time-limit")
            elif routes:
                self._check_copy(effort)
        except OutOfTime:
            search.settle(~search.broken)  # any cohort may have ended with claims still waiting
            self._doubt(search.standing, "time-limit")
        self._doubt(~search.finite, "non-finite-outputs")
        if any(route.oracle.met_bad_gradient for route in routes):
            self.stage_log.add("finding", "non-finite-gradients", 1)

    def _cohorts(self) -> Iterator[Mask]:
        """The standing images, in groups that go through the rounds independently.

        The few that are near falling have many short rounds ahead, and the rest fill their calls.
        """
        search = self.search
        images = np.flatnonzero(search.standing)
        images = images[search.margins.missing(images).argsort(stable=True)]
        many = search.meter.asynchronous and 2 * len(images) > (search.meter.batch_size or 0)
        for own in np.split(images, [int(share * len(images)) for share in _COHORTS] * many):
            if len(own):
                yield np.isin(np.arange(len(self.doubts)), own)

    def _try_route(
        self,
        number: int,
        route: Route,
        rounds: list[Round],
        among: Mask,
        on_round: Callable[[Round], None],
    ) -> None:
        """The first route runs every round; a later one, only where its opening did better."""
        search, before = self.search, self.search.margins.gain()
        among = hopeful = among & search.standing
        if number:
            search.run(rounds[: len(OPENING)], route, among, salt=1000 * number, on_round=on_round)
            hopeful = among & (search.margins.gain() > 1.02 * before)
        later, salt = rounds[len(OPENING) :], 1000 * number + len(OPENING)
        search.run(later, route, hopeful, salt=salt, on_round=on_round)
        if number:
            rescued = among & (search.margins.gain() > 1.5 * before)
            self._route[rescued] = number
            code = _RESCUES.get(route.name, "masked-gradients")
            self._notice(rescued & search.broken, code)  # only a changed verdict is evidence

    def _check(self, effort: Effort, among: Mask) -> None:
        search, margins, routes = self.search, self.search.margins, self.diagnosis.routes
        if not self.diagnosis.has_gradients:  # `querying` takes over
            self._doubt(among, "no-gradients")
            return

        if self.diagnosis.incomplete:
            self._query("queries", among, effort.queries)
            search.run([_POLISH], routes[0], among, salt=-1)
            self._doubt(among, "incomplete-gradients")
            return

        gain = margins.gain()
        glimpse = self._query("self-checks", among, _GLIMPSE)
        doubtful, stuck = np.zeros_like(among), np.zeros_like(among)
        for number, route in enumerate(routes):
            served = among & (self._route == number)
            doubtful |= self._test(self._slope_misleads, route, served)
            # An image that is far from falling has had few steps, too few to judge gradients by.
            far = gain < -margins.best.max(1)
            retried = (glimpse >= _DOUBT * gain) | (doubtful & far) | (gain <= 0)
            search.run([_RETRIAL], route, served & retried, salt=-2)
            stuck |= self._test(self._survives_anything, route, served)
        gain = margins.gain()
        doubtful |= glimpse > _DOUBT * gain
        stuck |= among & (gain <= 0)

        queried = self._query("queries", doubtful | stuck, _TRIAL)
        close = search.standing & ((queried > gain) | stuck)
        queried = np.maximum(queried, self._query("queries", close, effort.queries))
        # A lucky last query overshoots, so only the gain up to the boundary counts.
        beaten = np.minimum(queried, -margins.first.max(1)) > _BEATEN[self.ball.norm] * gain
        self._notice(beaten & search.broken, "queries-beat-gradients")
        search.run([_POLISH], routes[0], close, salt=-1)
        self._doubt(beaten, "queries-beat-gradients")
        self._doubt(stuck, "attack-failed")
        self._doubt(among & (self._jumps | self.diagnosis.hides_rivals), "hidden-scores")

    def _check_copy(self, effort: Effort) -> None:
        """Search again, on the model as it is, for each image on which the copy is unlike it."""
        search, untuned = self.search, self.diagnosis.untuned
        if untuned and self.diagnosis.quantised:
            with self.stage_log.stage("self-checks"):
                near, unlike = within_rounding(search, self.diagnosis)
            self._again(untuned, unlike, effort, trusted=False)
            self._again(untuned, near, effort, trusted=True)
            return
        unlike = np.zeros_like(search.finite)
        if not self.diagnosis.judge.random:  # whose draws differ anyway
            unlike = self._copy_is_unlike()
        if untuned is None:
            self._doubt(unlike, "copy-differs")
            return
        self._again(untuned, unlike & search.standing, effort, trusted=False)
        if self.diagnosis.bent:  # what follows the plain scores may yet favour a class
            self._again(untuned, ~unlike & search.standing, effort, trusted=True)

    def _again(self, untuned: Diagnosis, among: Mask, effort: Effort, *, trusted: bool) -> None:
        if not len(images := np.flatnonzero(among)):
            return
        originals = self.search.originals.select(images)
        with self.stage_log.stage("self-checks"):
            originals = replace(originals, scores=untuned.queries.scores(originals.x))
        start = self.search.best_point[images] if self.diagnosis.quantised else originals.x
        again = CheckedSearch(originals, self.ball, start, untuned, self.stage_log)
        again.run(effort, trusted=trusted)
        self.search.adopt(images, again.search)
        kept = trusted & again.search.standing & self.doubts[images].astype(bool)
        self.doubts[images] = np.where(kept, self.doubts[images], again.doubts)
        for image, noticed in zip(images, again.noticed, strict=True):
            self.noticed[image] |= noticed

    def _copy_is_unlike(self) -> Mask:
        """Whether the judge scores an image's best point otherwise, or rejected a clear success."""
        search, diagnosis = self.search, self.diagnosis
        unlike = np.zeros_like(search.finite)
        if not len(images := np.flatnonzero(search.standing)):
            return unlike
        own, points = search.originals.select(images), search.best_point[images]
        copied = search.best_scores[images]
        with self.stage_log.stage("self-checks"):
            judged = diagnosis.judge.oracle.scores(points)
            if len(unread := copied.flatten(1).isnan().any(1).nonzero()[:, 0]):
                copied[unread] = diagnosis.queries.scores(points[unread])
        unlike[images], fooled = search.meter.read(
            diagnosis.unlike(copied, judged, own.scores), own.goal.met_by(own.goal.answers(judged))
        )
        clear = search.margins.best[images].max(1) > _CLEAR * search.margins.gain(images)
        if clear.any():  # decoding may have undone it in the copy too
            changed = own.goal.answers(copied) != own.goal.expected()
            unlike[images] |= clear & search.meter.read(changed)[0]
        search.offer("self-checks", images[fooled], points[np.flatnonzero(fooled)])
        return unlike

    def _test(self, test: Callable[[Route, Rows], Tensor], route: Route, among: Mask) -> Mask:
        """The standing images within `among` of which `test` is true."""
        found = np.zeros_like(among)
        if len(images := np.flatnonzero(self.search.standing & among)):
            with self.stage_log.stage("self-checks"):
                found[images] = self.search.meter.read(test(route, images))[0]
        return found

    def _query(self, name: str, among: Mask, queries: int) -> Values:
        """Run Square on the standing images within `among`. It returns what each lead gained."""
        search, oracle, ball = self.search, self.diagnosis.queries, self.ball
        gain = np.full(len(among), -np.inf, np.float32)
        width = _QUERY_WIDTH if queries >= 10 * _QUERY_WIDTH else 1
        square = ParallelSquare(ball.eps, norm=ball.norm, steps=queries // width, width=width)
        attack = square if width > 1 else Square(ball.eps, norm=ball.norm, steps=queries)
        standing = np.flatnonzero(search.standing & among)
        for images in map(standing.__getitem__, search.groups(standing, width)):
            state = search.fresh_state(images, f"square {queries}", width)
            best = search.attack(name, attack, oracle, state)
            first = torch.arange(0, len(state), width, device=state.x.device)
            rows = first + best.merit.view(-1, width).argmax(1)
            scores, goal = best.scores[rows], state.goal.select(rows)
            if self.diagnosis.judge.random:  # the best of many draws flatters
                with self.stage_log.stage(name):
                    scores = oracle.read(best.point[rows], goal, margin).scores
            rise = goal.lead(scores) - goal.lead(search.originals.scores[images])
            gain[images] = search.meter.read(rise.nan_to_num(-np.inf, neginf=-np.inf))[0]
        return gain

    def _slope_misleads(self, route: Route, images: Rows) -> Tensor:
        """Whether half a step gains less than a tenth of what the gradient promises."""
        state = self.search.fresh_state(images, "slope")
        goal = state.goal.aimed(on_device(self.search.margins.first[images].argmax(1), state.x))
        here = route.oracle.read(state.x, goal, margin, 0)
        point = self.ball.step(state.x, here.gradient, self.ball.eps / 2)
        point = self.ball.project(state.x, point)
        promised = row_sum(here.gradient * (point - state.x)).flatten()
        return route.oracle.read(point, goal, margin).value - here.value < 0.1 * promised

    def _survives_anything(self, route: Route, images: Rows) -> Tensor:
        """Whether the attack fails even when it may change the image at will.

        Where it gets through, scores that are still in doubt are followed to the boundary.
        """
        diagnosis, state = self.diagnosis, self.search.fresh_state(images, "unlimited")
        far, crossed = boundaries.cross(
            route.oracle, state.at(self.search.best_point[images]), boundaries.FULL_THEN_FINE
        )
        if not diagnosis.continuous and len(rows := crossed.nonzero()[:, 0]):
            state = state.select(rows)
            clean = self.search.originals.scores[state.owner]
            near = boundaries.near_tie(clean, diagnosis.precision, stepped=route.name != "exact")
            least = boundaries.least_lead(diagnosis.queries.scores, state.x, far[rows], state.goal)
            own, jumps = self.search.meter.read(state.owner, least > near)
            self._jumps[own] = jumps
        return ~crossed

    def _notice(self, among: Mask, code: str) -> None:
        for image in np.flatnonzero(among):
            self.noticed[image].add(code)

    def _doubt(self, among: Mask, reason: str) -> None:
        self.doubts[among & self.search.standing & ~self.doubts.astype(bool)] = reason
