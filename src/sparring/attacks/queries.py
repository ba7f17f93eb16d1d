"""The attack on a model that gives no gradients, within a number of queries for each image."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.directions import Surrogate
from sparring.attacks.oracle import Oracle
from sparring.attacks.probing import ByAnswers, ByScores, Probing, Reply
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.core.rows import Rows, choose, on_device, per_row
from sparring.tasks.goal import NO_ANSWER, Goal
from sparring.threats import Ball
from sparring.threats.saving import to_8_bits

_STREAK = 6  # successes in a row that end the attack on a random model


class QueryAttack:
    """Goes by an image's scores for as long as they help, and then by its answers.

    Many queries lie outside the ball, and only one within it is a success. In a `graded` task the
    attack goes on after that, for the most damage. What it has found holds after `OutOfTime` too.
    """

    def __init__(
        self,
        oracle: Oracle,
        ball: Ball,
        state: State,
        clean: Tensor,
        *,
        graded: bool = False,
        random: bool = False,
        eight_bit: bool = False,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """`clean` holds the outputs with no attack."""
        self._must_stop = must_stop
        self.oracle, self.ball, self.state, count = oracle, ball, state, len(state)
        self.graded, self.eight_bit = graded, eight_bit
        self.point = state.x.clone()  # within the ball: a success, or that of most damage
        self.spent = np.zeros(count, int)
        self.first_success = np.zeros(count, int)  # the queries spent by then; 0 for none
        self.finite = np.ones(count, bool)
        self._streak = np.zeros(count, int)
        self._enough = math.inf if graded else _STREAK if random else 1
        self._aims = state.goal.margins(clean).shape[1]
        self._clean = self._value(clean, state.goal)
        self._best, self._merit = self._clean.clone(), torch.full_like(self._clean, -math.inf)
        self._misled = torch.zeros_like(self._clean, dtype=torch.bool)

    def run(
        self,
        queries: int,
        surrogate: Oracle | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        state, images = self.state, np.arange(len(self.state))
        self._surrogate = surrogate and Surrogate(surrogate, self.ball, state, graded=self.graded)
        lent = self._surrogate.starts() if self._surrogate else []
        for kind in (ByScores, ByAnswers):
            if len(own := on_device(images, state.x)):
                given = state.x[own], state.keys[own], self._clean[own], self._misled[own]
                search = kind(self.ball, *given, [each[own] for each in lent], self.graded)
                images = self._follow(search, images, queries, on_progress)

    def _follow(
        self, search: Probing, images: Rows, queries: int, on_progress: Callable[[float], None]
    ) -> Rows:
        """Ask until each image has fallen or spent its queries. It returns those given up on."""
        left, rows = images[:0], on_device(images, search.x)
        goal = self.state.goal.select(rows)
        while len(images):
            self.oracle.meter.require_time()
            inside, hit, unanswered, gives_up = self._ask(search, rows, goal)
            self.spent[images] += 1
            self.finite[images[inside & unanswered]] = False
            self._streak[images] = (self._streak[images] + hit) * (hit | ~inside)
            new = images[hit & (self.first_success[images] == 0)]
            self.first_success[new] = self.spent[new]
            unspent = (queries - self.spent[np.append(left, images)]).sum()
            on_progress(1 - unspent / queries / len(self.spent))
            ended = (self.spent[images] >= queries) | (self._streak[images] >= self._enough)
            ended |= self._must_stop()
            if (ended | gives_up).any():
                left, self._misled[rows] = np.append(left, images[gives_up & ~ended]), search.misled
                own = on_device(kept := np.flatnonzero(~(ended | gives_up)), rows)
                images, rows, goal = images[kept], rows[own], goal.select(own)
                search.keep(own)
        return np.sort(left)

    def _ask(self, search: Probing, rows: Tensor, goal: Goal) -> list[np.ndarray]:
        search.hint = None
        if self._surrogate and search.step >= search.opening and search.step % 2:
            change = search.anchor * search.radius
            search.hint = self._surrogate.slope(rows, change, search.step // 2)
        point = search.propose()
        inside = search.radius <= self.ball.eps
        if self.eight_bit:
            # Outside the ball each value rounds up at its own share, so the radius varies smoothly.
            dithered = (255 * point + randomness.uniform(search.keys, point.shape[1:])).floor()
            rounded = to_8_bits(self.ball, search.x, choose(inside, point, search.x))
            point = choose(inside, rounded, dithered.clamp_max(255) / 255)
            inside &= per_row(self.ball.contains(search.x, point), point)
        outputs = self.oracle.scores(point)
        answers, value, best = goal.answers(outputs), self._value(outputs, goal), self._best[rows]
        value, fooled = value.where(value.isfinite(), best), per_row(goal.met_by(answers), point)
        search.learn(Reply(point, value, fooled, best))
        search.step += 1

        merit = per_row(goal.damage(outputs), point) if self.graded else fooled.float()
        worst = inside & (merit >= self._merit[rows])
        self.point[rows] = choose(worst, point, self.point[rows])
        self._merit[rows] = merit.where(worst, self._merit[rows])
        self._best[rows] = best.maximum(value).where(inside, best)
        flags = inside, inside & fooled, answers == NO_ANSWER, search.gives_up
        return self.oracle.meter.read(*(each.flatten() for each in flags))

    def _value(self, outputs: Tensor, goal: Goal) -> Tensor:
        """Aims may pull against each other in the loss, so the nearest counts until it is met."""
        value = goal.loss(outputs) if self.graded else goal.lead(outputs)
        if self.graded and self._aims > 1:
            value = value + goal.lead(outputs).nan_to_num(0, 0, 0).clamp_max(0)
        return per_row(value, self.state.x)
