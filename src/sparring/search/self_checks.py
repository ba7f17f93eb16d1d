"""The search at one eps: a race, then checks that its failures mean something."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from sparring.attacks.ascent import Schedule
from sparring.attacks.oracle import OutOfTime
from sparring.attacks.square import Square
from sparring.core.rows import row_sum
from sparring.search import boundaries
from sparring.search.aims import AimSearch, Originals
from sparring.search.diagnosis import Diagnosis, Route
from sparring.search.efforts import OPENING, Effort, Round
from sparring.search.stage_log import StageLog
from sparring.tasks.goal import margin
from sparring.threats import Ball

_GLIMPSE, _TRIAL = 6, 300  # queries: for every standing image, and for a doubtful one
_DOUBT = 0.6  # the share of the gradients' gain at which a glimpse casts doubt on them
# By how much queries must gain more. Among single pixels they compete with sound gradients.
_BEATEN = {"linf": 1.25, "l2": 1.25, "l1": 2.5, "l0": 2.5}
_CLEAR = 0.01  # the share of its gain by which a success is more than a near tie
_RETRIAL = Round("long shots", Schedule(15), "rim", rivals=2)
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
        self.search = AimSearch(
            originals, ball, ball.project(originals.x, start), diagnosis.judge, stage_log
        )
        self.ball, self.diagnosis, self.stage_log = ball, diagnosis, stage_log
        self.doubts = [""] * len(originals)  # why a standing image is inconclusive
        self.noticed: list[set[str]] = [set() for _ in self.doubts]  # warnings that it gave rise to
        self._route = torch.zeros_like(originals.keys)  # the one that served each image best
        self._jumps = torch.zeros_like(self.search.finite)  # its scores do, at a boundary

    def run(
        self,
        effort: Effort,
        on_round: Callable[[float], None] = lambda share: None,
        after_opening: Callable[[], None] = lambda: None,
        *,
        trusted: bool = False,
    ) -> None:
        """A `trusted` search has had its failures checked already, on the plain scores."""
        search = self.search
        try:
            for number, route in enumerate(self.diagnosis.routes):
                self._try_route(number, route, effort, on_round, after_opening)
            if effort.provisional:
                self._doubt(search.standing, "time-limit")
            else:
                if not trusted:
                    self._check(effort)
                self._check_copy(effort)
        except OutOfTime:
            self._doubt(search.standing, "time-limit")
        self._doubt(~search.finite, "non-finite-outputs")

    def _try_route(
        self,
        number: int,
        route: Route,
        effort: Effort,
        on_round: Callable[[float], None],
        after_opening: Callable[[], None],
    ) -> None:
        """The first route runs the whole race; a later one, only where its opening did better."""
        search, before = self.search, self.search.gain
        among = search.standing
        rounds = [round for round in effort.rounds if self.ball.norm in round.norms]
        total = sum(round.work for round in rounds)
        done = 0.0
        for place, round in enumerate(rounds):
            if number and place == len(OPENING):
                among = among & (search.gain > 1.02 * before)
            elif place == len(OPENING):
                after_opening()
            search.run(round, route.oracle, among, salt=1000 * number + place)
            done += round.work
            on_round((number + done / total) / len(self.diagnosis.routes))
        if number:
            rescued = search.gain > 1.5 * before
            self._route[rescued] = number
            code = _RESCUES.get(route.name, "masked-gradients")
            self._notice(rescued & search.broken, code)  # only a changed verdict is evidence
        if route.oracle.met_bad_gradient:
            self.stage_log.add("finding", "non-finite-gradients", 1)

    def _check(self, effort: Effort) -> None:
        search = self.search
        if not self.diagnosis.has_gradients:
            self._query("queries", search.standing, effort.queries)
            self._doubt(search.standing, "no-gradients")
            return

        if self.diagnosis.incomplete:
            self._query("queries", search.standing, effort.queries)
            search.run(_POLISH, self.diagnosis.routes[0].oracle, search.standing, salt=-1)
            self._doubt(search.standing, "incomplete-gradients")
            return

        gain = search.gain
        glimpse = self._query("self-checks", search.standing, _GLIMPSE)
        doubtful, stuck = (torch.zeros_like(search.standing) for _ in range(2))
        for number, route in enumerate(self.diagnosis.routes):
            served = self._route == number
            doubtful |= self._test(self._slope_misleads, route, served)
            # An image that is far from falling has had few steps, too few to judge gradients by.
            far = gain < -search.best.amax(1)
            retried = (glimpse >= _DOUBT * gain) | (doubtful & far)
            search.run(_RETRIAL, route.oracle, served & retried, salt=-2)
            stuck |= self._test(self._survives_anything, route, served)
        gain = search.gain
        doubtful |= glimpse > _DOUBT * gain
        stuck |= gain <= 0

        queried = self._query("queries", search.standing & (doubtful | stuck), _TRIAL)
        close = search.standing & ((queried > gain) | stuck)
        queried = torch.maximum(queried, self._query("queries", close, effort.queries))
        # A lucky last query overshoots, so only the gain up to the boundary counts.
        beaten = torch.minimum(queried, -search.first.amax(1)) > _BEATEN[self.ball.norm] * gain
        self._notice(beaten & search.broken, "queries-beat-gradients")
        search.run(_POLISH, self.diagnosis.routes[0].oracle, close, salt=-1)
        self._doubt(beaten, "queries-beat-gradients")
        self._doubt(stuck, "attack-failed")
        self._doubt(self._jumps | self.diagnosis.hides_rivals, "hidden-scores")

    def _check_copy(self, effort: Effort) -> None:
        """Search again, on the model as it is, for each image on which the copy is unlike it."""
        search, untuned = self.search, self.diagnosis.untuned
        # A random model's draws differ anyway.
        unlike = (
            torch.zeros_like(search.finite)
            if self.diagnosis.judge.random
            else self._copy_is_unlike()
        )
        if untuned is None:
            self._doubt(unlike, "copy-differs")
            return
        self._again(untuned, unlike & search.standing, effort, trusted=False)
        if self.diagnosis.bent:  # what follows the plain scores may yet favour a class
            self._again(untuned, ~unlike & search.standing, effort, trusted=True)

    def _again(self, untuned: Diagnosis, among: Tensor, effort: Effort, *, trusted: bool) -> None:
        search = self.search
        if len(images := among.nonzero()[:, 0]):
            originals = search.originals.select(images)
            with self.stage_log.stage("self-checks"):
                originals = replace(originals, scores=untuned.queries.scores(originals.x))
            again = CheckedSearch(originals, self.ball, originals.x, untuned, self.stage_log)
            again.run(effort, trusted=trusted)
            search.adopt(images, again.search)
            for row, image in enumerate(images.tolist()):
                kept = self.doubts[image] if trusted and again.search.standing[row] else ""
                self.doubts[image] = kept or again.doubts[row]
                self.noticed[image] |= again.noticed[row]

    def _copy_is_unlike(self) -> Tensor:
        """Whether the judge scores an image's best point otherwise, or rejected a clear success."""
        search, diagnosis = self.search, self.diagnosis
        unlike = search.best.amax(1) > _CLEAR * search.gain
        if unlike.any():  # decoding may have undone it in the copy too
            goal = search.originals.goal
            unlike &= goal.answers(search.best_scores) != goal.expected()
        if not len(images := search.standing.nonzero()[:, 0]):
            return unlike
        points, copied = search.best_point[images], search.best_scores[images]
        with self.stage_log.stage("self-checks"):
            judged = diagnosis.judge.oracle.scores(points)
            if (unread := copied.flatten(1).isnan().any(1)).any():
                copied[unread] = diagnosis.queries.scores(points[unread])
        unlike[images] |= diagnosis.unlike(copied, judged, search.originals.scores[images])
        goal = search.originals.goal.select(images)
        if (fooled := goal.met_by(goal.answers(judged))).any():
            search.offer("self-checks", images[fooled], points[fooled])
        return unlike

    def _test(self, test: Callable[[Route, Tensor], Tensor], route: Route, among: Tensor) -> Tensor:
        """The standing images, within the mask `among`, of which `test` is true."""
        found = torch.zeros_like(among)
        if len(images := (self.search.standing & among).nonzero()[:, 0]):
            with self.stage_log.stage("self-checks"):
                found[images] = test(route, images)
        return found

    def _query(self, name: str, among: Tensor, queries: int) -> Tensor:
        """Run Square, and return what it gained on each image's lead."""
        search, oracle = self.search, self.diagnosis.queries
        gain = torch.full_like(search.gain, -torch.inf)
        if len(images := among.nonzero()[:, 0]):
            square = Square(self.ball.eps, norm=self.ball.norm, steps=queries)
            state = search.fresh_state(images, f"square {queries}")
            best = search.attack(name, square, oracle, state)
            scores = best.scores
            if self.diagnosis.judge.random:  # the best of many draws flatters
                with self.stage_log.stage(name):
                    scores = oracle.read(best.point, state.goal, margin).scores
            value = state.goal.lead(scores).nan_to_num(-torch.inf, neginf=-torch.inf)
            gain[images] = value - search.first[images].amax(1)
        return gain

    def _slope_misleads(self, route: Route, images: Tensor) -> Tensor:
        """Whether half a step gains less than a tenth of what the gradient promises."""
        state = self.search.fresh_state(images, "slope")
        goal = state.goal.aimed(self.search.first[images].argmax(1))
        here = route.oracle.read(state.x, goal, margin, 0)
        point = self.ball.step(state.x, here.gradient, self.ball.eps / 2)
        point = self.ball.project(state.x, point)
        promised = row_sum(here.gradient * (point - state.x)).flatten()
        return route.oracle.read(point, goal, margin).value - here.value < 0.1 * promised

    def _survives_anything(self, route: Route, images: Tensor) -> Tensor:
        """Whether the attack fails even when it may change the image at will.

        Where it gets through, scores that are still in doubt are followed to the boundary.
        """
        diagnosis, state = self.diagnosis, self.search.fresh_state(images, "unlimited")
        far, crossed = boundaries.cross(route.oracle, state, boundaries.FULL)
        if not diagnosis.continuous and len(rows := crossed.nonzero()[:, 0]):
            state, clean = state.select(rows), self.search.originals.scores[images[rows]]
            near = boundaries.near_tie(clean, diagnosis.precision, stepped=route.name != "exact")
            least = boundaries.least_lead(diagnosis.queries.scores, state.x, far[rows], state.goal)
            self._jumps[images[rows]] = least > near
        return ~crossed

    def _notice(self, among: Tensor, code: str) -> None:
        for image in among.nonzero()[:, 0].tolist():
            self.noticed[image].add(code)

    def _doubt(self, among: Tensor, reason: str) -> None:
        for image in (among & self.search.standing).nonzero()[:, 0].tolist():
            self.doubts[image] = self.doubts[image] or reason
