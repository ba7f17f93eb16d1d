"""What the search has found in one ball."""

import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.rows import Mask, Rows
from sparring.search.originals import Originals
from sparring.tasks.goal import NO_ANSWER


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

    def copy(self) -> "Found":
        return copy.deepcopy(self)
