"""An attack as the driver sees it."""

from abc import ABC, abstractmethod

from torch import Tensor

from sparring.attacks.oracle import Reading
from sparring.attacks.state import State
from sparring.tasks.goal import Objective, margin


class Stepper(ABC):
    """Chooses points. The driver asks the model about them, `steps` + 1 times for each row."""

    steps: int

    @property
    def objective(self) -> Objective:
        return margin

    def softness(self, step: int) -> float | None:
        """How the backward pass is smoothed at this step: 0 not at all; None for no gradient."""
        return 0.0

    def merit(self, state: State, reading: Reading) -> Tensor:
        """What makes one point better than another, success aside."""
        return reading.value

    def init(self, state: State) -> State:
        """Choose the first point, and set up the attack's memory."""
        return state

    @abstractmethod
    def step(self, state: State, reading: Reading) -> State:
        """Choose the next point, given what the model said about this one."""
