"""Projected gradient ascent (Madry et al., arXiv 1706.06083), and its one-step form."""

from dataclasses import dataclass, field

from sparring.attacks.base import BoundedAttack
from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.core.errors import InputError
from sparring.tasks.classification import objective_named
from sparring.tasks.goal import Objective


@dataclass(frozen=True, kw_only=True)
class PGD(BoundedAttack):
    """point <- project(point + step_size * direction), keeping the best point seen.

    The direction is the gradient's sign for Linf, and the gradient at length 1 for L2.
    """

    steps: int = 40
    step_size: float | None = None  # by default 2.5 * eps / steps, and at least eps / 10
    random_start: bool = True
    loss: str = "ce"  # or "dlr", or "margin"

    def __post_init__(self) -> None:
        super().__post_init__()
        objective_named(self.loss)
        if self.step_size is not None and (
            isinstance(self.step_size, str) or not self.step_size > 0
        ):
            raise InputError(f"step_size must be a number above 0, not {self.step_size!r}.")
        if self.restarts > 1 and not self.random_start:
            raise InputError("Restarts need random_start=True, or they all take the same path.")

    @property
    def objective(self) -> Objective:
        return objective_named(self.loss)

    def init(self, state: State) -> State:
        return state.at(self.ball.sample(state.x, state.keys)) if self.random_start else state

    def step(self, state: State, reading: Reading) -> State:
        length = self.step_size or self.eps * max(2.5 / self.steps, 0.1)
        point = self.ball.step(state.point, reading.gradient, length)
        return state.moved(self.ball.project(state.x, point))


@dataclass(frozen=True, kw_only=True)
class FGSM(PGD):
    """One step of length eps from the image (Goodfellow et al., arXiv 1412.6572)."""

    steps: int = field(default=1, init=False)
    restarts: int = field(default=1, init=False)
    step_size: float | None = field(default=None, init=False)
    random_start: bool = field(default=False, init=False)

    def step(self, state: State, reading: Reading) -> State:
        point = self.ball.step(state.point, reading.gradient, self.eps)
        return state.moved(self.ball.project(state.x, point))
