"""Rotations and shifts within a range, on a grid (Engstrom et al., arXiv 1712.02779)."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor


class Pose(NamedTuple):
    degrees: float  # anticlockwise, about the centre
    right: float  # pixels, after the rotation
    down: float

    def apply(self, x: Tensor) -> Tensor:
        """The moved images. What comes into view repeats the nearest edge."""
        height, width = x.shape[2:]
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        # For each pixel of the result, where it comes from, with each axis running from -1 to 1.
        source = [
            [cos, -sin * height / width, 2 * (sin * self.down - cos * self.right) / width],
            [sin * width / height, cos, -2 * (sin * self.right + cos * self.down) / height],
        ]
        grid = F.affine_grid(x.new_tensor([source]), [1, 1, height, width], align_corners=False)
        grids = grid.expand(len(x), -1, -1, -1)
        return F.grid_sample(x, grids, padding_mode="border", align_corners=False).clamp_(0, 1)

    def __str__(self) -> str:
        return f"rotate {self.degrees:.6g}, right {self.right:.6g}, down {self.down:.6g}"


def pose_grid(rotate: float, shift: float, angles: int, offsets: int) -> list[Pose]:
    """Every pose on the grid but the unmoved one, the largest first, as they fool most often."""
    turns = np.unique(np.linspace(-1, 1, angles).round(9) * rotate + 0.0).tolist()
    moves = np.unique(np.linspace(-1, 1, offsets).round(9) * shift + 0.0).tolist()
    poses = [Pose(*pose) for pose in itertools.product(turns, moves, moves) if any(pose)]

    def size(pose: Pose) -> float:
        return abs(pose.degrees) / (rotate or 1) + math.hypot(pose.right, pose.down) / (shift or 1)

    return sorted(poses, key=size, reverse=True)
