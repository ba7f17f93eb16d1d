"""The search against a detector at one eps: all of an image's objects, then one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sparring.attacks.climb import Pace, climb_for
from sparring.attacks.driver import Best, drive
from sparring.attacks.oracle import Oracle, OutOfTime
from sparring.attacks.square import Square
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core import randomness
from sparring.evaluation.detection.sights import Eyes, Sight
from sparring.evaluation.ledger import Ledger
from sparring.tasks.detection.goals import BoxGoal
from sparring.threats import Ball


@dataclass(frozen=True)
class Budget:
    steps: int  # against all objects at once
    singled: int = 0  # objects that are then attacked alone, in an image that still stands
    queries: int = 0  # to check the gradients by; with none, an image that stands is in doubt


BUDGETS = {
    "quick": Budget(10, 2, 20),
    "standard": Budget(40, 4, 50),
    "thorough": Budget(200, 32, 500),
}
FIRST_LOOK = Budget(3)

_JOLT = 0.1  # of the way to a random point of the ball
_FINE = 0.15  # of the usual length of a step
_BEATEN = 1.25  # how much more than the gradients queries must gain, to discredit them
_WITHOUT_GRADIENTS = 20  # times as many queries


def pace_of(steps: int) -> Pace:
    """Many outputs pull in different ways, so steps are shorter than against a classifier."""
    return Pace(steps, reach=min(1.5, 3 / steps**0.5), hold=1.0, softness=0.3, momentum=0.5)


class Hunt:
    """Keeps each image's most harmful point, as judged on the user's own model."""

    def __init__(
        self, eyes: Eyes, ledger: Ledger, start: State, clean: Sequence[Sight], attacked: Tensor
    ) -> None:
        """`attacked` masks the images that have a finite output, and so can be."""
        assert isinstance(start.goal, BoxGoal)
        self.eyes, self.ledger, self.start, self.goal = eyes, ledger, start, start.goal
        self.clean, self._attacked = clean, attacked
        self.points, self.sights = start.x.clone(), list(clean)
        self.broken_by = [""] * len(clean)
        self.doubts = [""] * len(clean)  # why an image that stands is inconclusive
        self.cut_short = False  # at any eps; even a broken image may then have more to lose
        self._ball, self._at_risk = Ball("linf", 0), attacked

    def run(self, ball: Ball, budget: Budget, at_risk: Tensor) -> None:
        """Goes on from any smaller ball. `at_risk` masks the images that are right if let be."""
        self._ball, self._at_risk, self.doubts = ball, at_risk, [""] * len(self.doubts)
        if not ball.eps:
            return
        try:
            climb = climb_for(ball, pace_of(budget.steps))
            for oracle in self.eyes.routes if self._attacked.any() else ():
                state = self.start.at(self.points).select(self._attacked.nonzero()[:, 0])
                self._attack("all objects", climb, oracle, self._jolted(state))
            if budget.queries:
                self._single_out(budget)
            else:
                self._give_up()
        except OutOfTime:
            self._give_up()

    def unsettled(self) -> set[tuple[int, str]]:
        """Each inconclusive image, and why."""
        return {(at, self.doubts[at]) for at in self._standing().tolist() if self.doubts[at]}

    def meets_goal(self, image: int, sight: Sight) -> int:
        """How often."""
        aim = self.goal.aim if self.clean[image].matching.found.any() else "appear"
        harm = sight.harm_since(self.clean[image], self.goal.target)
        return harm.towards(aim) if sight.finite else 0

    def _give_up(self) -> None:
        self.cut_short = True
        self._doubt(self._standing(), "time-limit")

    def _standing(self) -> Tensor:
        unbroken = torch.tensor([not name for name in self.broken_by], device=self._at_risk.device)
        return (self._at_risk & unbroken).nonzero()[:, 0]

    def _single_out(self, budget: Budget) -> None:
        if not len(self._standing()):
            return
        weakest = self._weakest(self.goal.aim, budget.singled)
        if not self.eyes.routes:
            self._query(weakest[0], _WITHOUT_GRADIENTS * budget.queries)
            self._doubt(self._standing(), "no-gradients")
            return
        reached = self._climb_at_each(weakest, pace_of(budget.steps))
        if self.goal.aim == "any" and len(self._standing()):
            # Where a box fits well, "any" feels only its score, though it may be easy to move.
            self._climb_at_each(self._weakest("move", budget.singled), pace_of(budget.steps))
        if len(state := self._unbroken(weakest[0])):
            self._check(state, reached[state.owner], budget)

    def _climb_at_each(self, weakest: list[State], pace: Pace) -> Tensor:
        """For each image, the merit that was reached against its weakest object."""
        oracle, climb = self.eyes.routes[0], climb_for(self._ball, pace)
        reached = torch.full((len(self.clean),), -torch.inf, device=self.points.device)
        for place, state in enumerate(weakest):
            if len(state := self._unbroken(state)):
                state = state.at(self._ball.sample(state.x, state.keys))
                merit = self._attack("one object", climb, oracle, state).merit
                if not place:
                    reached[state.owner] = merit
        if len(state := self._unbroken(weakest[0])):
            # In a large ball, the usual steps can throw a box out of reach of any gradient.
            fine = climb_for(self._ball, replace(pace, reach=_FINE * pace.reach))
            self._attack("one object", fine, oracle, self._jolted(state))
        return reached

    def _check(self, state: State, reached: Tensor, budget: Budget) -> None:
        """Whether failure means anything: queries do no better, and a free hand would succeed."""
        if self.eyes.survey.incomplete:
            self._doubt(state.owner, "incomplete-gradients")
        with self.ledger.stage("self-checks"):
            first = state.goal.lead(self.eyes.queries.scores(state.x))
            unlimited = replace(self._ball, norm="linf", eps=1.0)
            free = climb_for(unlimited, replace(pace_of(max(budget.steps // 2, 10)), reach=0.1))
            points = drive(free, self.eyes.routes[0], self._jolted(state), stop_early=False).point
            sights = self.eyes.look(points, state.goal.label)
        fell = [
            self.meets_goal(i, s) > 0 for i, s in zip(state.owner.tolist(), sights, strict=True)
        ]
        self._doubt(state.owner[~torch.tensor(fell)], "attack-failed")
        queried = self._query(state, budget.queries) - first
        beaten = queried > _BEATEN * (reached - first).clamp_min(1e-4)
        self._doubt(state.owner[beaten], "queries-beat-gradients")

    def _query(self, state: State, queries: int) -> Tensor:
        square = Square(self._ball.eps, norm=self._ball.norm, steps=queries)
        return self._attack("queries", square, self.eyes.queries, state).merit

    def _weakest(self, aim: str, count: int) -> list[State]:
        """A state for each standing image's weakest found object, one for its next, and so on."""
        images = self._standing()
        state, goal = self.start.select(images), replace(self.goal.select(images), aim=aim)
        found = torch.zeros_like(goal.chosen)
        for row, image in enumerate(images.tolist()):
            found[row] = self.clean[image].matching.found
        found &= goal.chosen & (goal.aim != "appear")
        with self.ledger.stage("self-checks"):
            resistance = goal.resistance(self.eyes.queries.scores(self.points[images]))
        order = resistance.masked_fill(~found, torch.inf).argsort(dim=1, stable=True)
        states = []
        for place in range(min(count, order.shape[1])):
            chosen = torch.zeros_like(found).scatter_(1, order[:, place, None], True) & found
            alone = replace(goal, chosen=chosen, false_boxes=0)
            rows = (chosen.any(1) | (place == 0)).nonzero()[:, 0]
            keys = randomness.derive(state.keys, "alone", place)
            states.append(replace(state, goal=alone, keys=keys).select(rows))
        return states

    def _jolted(self, state: State) -> State:
        """A box that fits its label exactly is on a peak of the IoU, where the gradient is 0."""
        elsewhere = self._ball.sample(state.x, randomness.derive(state.keys, "jolt"))
        return state.at(self._ball.project(state.x, state.point.lerp(elsewhere, _JOLT)))

    def _unbroken(self, state: State) -> State:
        return state.select(torch.isin(state.owner, self._standing()).nonzero()[:, 0])

    def _attack(self, name: str, attack: Stepper, oracle: Oracle, state: State) -> Best:
        with self.ledger.stage(name):
            best = drive(attack, oracle, state, stop_early=False)
        with self.ledger.stage("verdict"):
            sights = self.eyes.look(best.point, state.goal.label)
        self.ledger.add(name, "tried", len(state))
        self._doubt(state.owner[~best.finite], "non-finite-outputs")
        allowed = self._ball.contains(state.x, best.point).tolist()
        for row, (image, sight) in enumerate(zip(state.owner.tolist(), sights, strict=True)):
            merits = [self._merit(image, each) for each in (sight, self.sights[image])]
            # An attack on one object leaves the others be, so it counts only where it succeeds.
            worth_keeping = name == "all objects" or merits[0][0]
            if allowed[row] and sight.finite and worth_keeping and merits[0] >= merits[1]:
                self.points[image], self.sights[image] = best.point[row], sight
                if merits[0][0] and self._at_risk[image] and not self.broken_by[image]:
                    self.broken_by[image] = name
                    self.ledger.add(name, "broken", 1)
        return best

    def _merit(self, image: int, sight: Sight) -> tuple[int, int]:
        return self.meets_goal(image, sight), -int(sight.matching.found.sum())

    def _doubt(self, images: Tensor, reason: str) -> None:
        for image in images.tolist():
            self.doubts[image] = self.doubts[image] or reason
