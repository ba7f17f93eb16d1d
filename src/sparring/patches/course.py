"""How one area's steps are spent: on a few short trials, and then on the best of them.

Within a hundred steps a small patch settles on a picture that it never leaves, and many such
pictures are poor. So it pays to begin several times.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

_TRIAL_STEPS, _TRIALS_SHARE, _MOST_TRIALS = 75, 0.4, 8
_CHECKS = 8  # of the last descent
# The backward pass's softness at the start and the end of a descent. A soft pass refines a good
# picture best. From grey, it tends to grow whatever excites the network most, such as eyes.
_FROM_GREY, _REFINING = (0.25, 0.03), (0.3, 0.15)


class Moment(NamedTuple):
    done: float  # the share of the current descent that is behind
    rate: float  # as a multiple of the learning rate
    softness: float


@dataclass(frozen=True)
class Course:
    steps: int
    trials: int = 0

    @classmethod
    def within(cls, steps: int) -> Self:
        trials = min(int(_TRIALS_SHARE * steps / _TRIAL_STEPS), _MOST_TRIALS)
        return cls(steps, trials if trials > 2 else 0)

    @property
    def tried(self) -> int:
        """The steps of all the trials."""
        return self.trials * _TRIAL_STEPS

    def at(self, done: float) -> Moment:
        """Each descent's rate falls to 0, from a height that follows the root of its length."""
        step = done * self.steps
        if step < self.tried:
            length, done, soft = _TRIAL_STEPS, step / _TRIAL_STEPS % 1, _FROM_GREY
        else:
            length = self.steps - self.tried
            done, soft = (step - self.tried) / length, _REFINING if self.trials else _FROM_GREY
        rate = math.sqrt(self.steps / length) * (1 - done)
        return Moment(done, rate, soft[0] + (soft[1] - soft[0]) * done)

    def is_checked_after(self, step: int) -> bool:
        if step <= self.tried:
            return step % _TRIAL_STEPS == 0
        step, length = step - self.tried, self.steps - self.tried
        return step * _CHECKS // length > (step - 1) * _CHECKS // length
