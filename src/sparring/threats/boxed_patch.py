"""A patch within boxes: an image less its padding, or each object (Thys et al., arXiv 1904.08653).

Its area and its region are shares of the box. Where it cannot fit, it is centred and cut.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.boxes.geometry import area, sides
from sparring.core import randomness
from sparring.core.padding import unpadded_boxes
from sparring.core.preprocessing import Preprocessing
from sparring.threats import physical
from sparring.threats.patch import TOO_FINE, Patch, Placement

_ROAMS = 0.3  # of the way from an object's middle to its edges


@dataclass(frozen=True, eq=False)
class BoxedPatch(Patch):
    """It is placed only after `over`. All the copies on one image have the same pose."""

    padded: Preprocessing | None = None  # None to ride on the objects
    within: Tensor | None = None  # N x B x 4, the largest first

    def over(self, x: Tensor, labels: Tensor) -> Self:
        if self.padded is not None:
            return replace(self, within=unpadded_boxes(x, self.padded)[:, None])
        boxes = labels[..., :4] * ((labels[..., 4:5] >= 0) & (labels[..., 5:] == 0))
        order = area(boxes).argsort(dim=1, descending=True, stable=True)
        return replace(self, within=boxes.take_along_dim(order[..., None], 1))

    def apply(self, x: Tensor, pixels: Tensor, placement: Placement) -> Tensor:
        mask = self.mask.to(x.device).expand(len(x), 1, -1, -1)
        layers, patched = torch.cat([pixels * mask, mask], 1), x.clone()
        scales, regions = self._scales(), self._regions()
        windows, shrinks = regions.long().tolist(), scales.tolist()
        # A large object is taken to be nearer, so its patch comes last.
        for row, box in reversed((area(regions) > 0).nonzero().tolist()):
            (left, top, right, bottom), own = windows[row][box], slice(row, row + 1)
            matrix = placement.matrix[own].clone()
            matrix[:, :2] *= scales[row, box]
            one = placement._replace(matrix=matrix, centre=placement.centre[own, box])
            across = torch.arange(left, right, device=x.device)[None, None]
            down = torch.arange(top, bottom, device=x.device)[None, :, None]
            # A camera averages what is finer than its pixels.
            detail = min(1.0, TOO_FINE * self.zoom * shrinks[row][box])
            size = [math.ceil(side * detail) for side in self.mask.shape]
            seen = F.interpolate(layers[own], size, mode="bilinear", antialias=True)
            seen = F.grid_sample(seen, self._grid(one, across, down), align_corners=False)
            if self.physical:
                seen = physical.photographed(seen, randomness.derive(placement.keys[own], box))
            window = patched[own, :, top:bottom, left:right]
            window.copy_(window.clone() * (1 - seen[:, -1:]) + seen[:, :-1])
        return patched + (patched.clamp(0, 1) - patched).detach()

    def _centre(self, matrix: Tensor, at: Tensor, *, drawn: bool) -> Tensor:
        """N x B x 2."""
        first, last = (each[:, None] * self._scales()[..., None] for each in self._extent(matrix))
        low, high = self._regions()[..., :2] - first, self._regions()[..., 2:] - last
        reach = _ROAMS if drawn and self.padded is None else 1
        return (low + high) / 2 + (high - low).clamp_min(0) * reach * (at[:, None] - 0.5)

    def _scales(self) -> Tensor:
        """Of the patch in each box, against one in the whole input."""
        assert self.within is not None
        return (area(self.within) / math.prod(self.size)).sqrt()

    def _regions(self) -> Tensor:
        assert self.within is not None
        corner, lengths = self.within[..., :2].tile(2), sides(self.within).tile(2)
        return (corner + lengths * self.within.new_tensor(self.region)).round()
