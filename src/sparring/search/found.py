"""What the search has found in one ball."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.search.aims import Originals
from sparring.tasks.goal import NO_ANSWER


class Found(NamedTuple):
    """For each image."""

    fooled_as: Tensor  # -1 where it stands
    examples: Tensor  # where it stands: its worst point in a graded task, and else the image
    outputs: Tensor  # the judge's, there
    broken_by: list[str]
    doubts: list[str]  # why a standing image is inconclusive; "" if it is robust
    proved: Tensor

    @classmethod
    def nothing(cls, images: Originals) -> "Found":
        return cls(
            fooled_as=torch.full_like(images.keys, NO_ANSWER),
            examples=images.x.clone(),
            outputs=images.judged.clone(),
            broken_by=[""] * len(images),
            doubts=[""] * len(images),
            proved=torch.zeros_like(images.keys, dtype=torch.bool),
        )

    def copy(self) -> "Found":
        return copy.deepcopy(self)
