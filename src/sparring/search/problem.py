"""What the searches of one batch start from, and what they have found in each ball."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.rows import Mask, Rows, on_device
from sparring.search.diagnosis import Diagnosis
from sparring.search.efforts import Effort
from sparring.search.stage_log import StageLog
from sparring.tasks.goal import NO_ANSWER, Goal
from sparring.threats import Ball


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


class Problem(NamedTuple):
    images: Originals
    right: Mask  # with no attack: only these can be broken
    balls: Sequence[Ball]  # by ascending eps
    effort: Effort
    diagnosis: Diagnosis
    stage_log: StageLog


class Found(NamedTuple):
    """For each image."""

    fooled_as: Rows  # -1 where it stands
    examples: Tensor  # where it stands: its worst point in a graded task, and else the image
    outputs: Tensor  # the judge's, there
    broken_by: NDArray[np.object_]  # a stage
    doubts: NDArray[np.object_]  # why a standing image is inconclusive; "" if it is robust
    proved: Mask
    queries: Rows  # that the query attack sent until it fell, or in all; -1 if there was none

    @classmethod
    def nothing(cls, images: Originals) -> "Found":
        return cls(
            fooled_as=np.full(len(images), NO_ANSWER),
            examples=images.x.clone(),
            outputs=images.judged.clone(),
            broken_by=np.full(len(images), "", object),
            doubts=np.full(len(images), "", object),
            proved=np.zeros(len(images), bool),
            queries=np.full(len(images), -1),
        )
