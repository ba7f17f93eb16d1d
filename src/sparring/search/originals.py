"""The images that a search starts from."""

from dataclasses import dataclass

from torch import Tensor

from sparring.core.rows import Rows, on_device
from sparring.tasks.goal import Goal


@dataclass(frozen=True)
class Originals:
    x: Tensor
    goal: Goal
    keys: Tensor
    scores: Tensor  # the outputs with no attack, as the search sees them
    judged: Tensor  # and as the judge does

    def __len__(self) -> int:
        return len(self.x)

    def select(self, rows: Tensor | Rows) -> "Originals":
        rows = on_device(rows, self.x)
        judged = self.judged[rows]  # a segmenter's are large, so one copy serves for both
        scores = judged if self.scores is self.judged else self.scores[rows]
        return Originals(self.x[rows], self.goal.select(rows), self.keys[rows], scores, judged)
