"""Everything that an attack knows between two steps."""

from dataclasses import dataclass, field

from torch import Tensor

from sparring.tasks.goal import Goal


@dataclass(frozen=True)
class State:
    """One row for each run of the attack. An image may have several: restarts, or rivals."""

    owner: Tensor  # the image that the row attacks; its rows all stop when one succeeds
    x: Tensor  # the clean image
    goal: Goal
    keys: Tensor  # for the row's random numbers
    point: Tensor  # what the model is asked about next
    memory: dict[str, Tensor] = field(default_factory=dict)  # the attack's own, a row each
    step: int = 0

    def __len__(self) -> int:
        return len(self.owner)

    def select(self, rows: Tensor) -> "State":
        return State(
            self.owner[rows],
            self.x[rows],
            self.goal.select(rows),
            self.keys[rows],
            self.point[rows],
            {name: tensor[rows] for name, tensor in self.memory.items()},
            self.step,
        )

    def at(self, point: Tensor, on: int = 0, /, **memory: Tensor) -> "State":
        """The state at `point`, and so many steps `on`."""
        memory = self.memory | memory
        return State(self.owner, self.x, self.goal, self.keys, point, memory, self.step + on)

    def moved(self, point: Tensor, **memory: Tensor) -> "State":
        return self.at(point, 1, **memory)
