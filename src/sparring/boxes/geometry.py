"""Boxes as left, top, right and bottom, in the last axis."""

import torch
from torch import Tensor


def sides(boxes: Tensor) -> Tensor:
    """Width and height; 0 for a box that is inside out."""
    return (boxes[..., 2:4] - boxes[..., :2]).clamp_min(0)


def middles(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:4]) / 2


def along_edges(boxes: Tensor) -> Tensor:
    """For each edge, the side that it bounds."""
    return torch.cat([sides(boxes)] * 2, -1)


def shared_area(one: Tensor, other: Tensor) -> Tensor:
    """The two broadcast against each other."""
    first = torch.maximum(one[..., :2], other[..., :2])
    last = torch.minimum(one[..., 2:4], other[..., 2:4])
    return _area((last - first).clamp_min(0))


def area(boxes: Tensor) -> Tensor:
    return _area(sides(boxes))


def iou(one: Tensor, other: Tensor) -> Tensor:
    shared = shared_area(one, other)
    return shared / (area(one) + area(other) - shared).clamp_min(1e-9)


def clipped(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    return torch.minimum(boxes.clamp_min(0), boxes.new_tensor(size[::-1] * 2))


def transformed(boxes: Tensor, matrix: Tensor) -> Tensor:
    """The boxes around N x B x 4 `boxes`, after each image's 2 x 3 affine `matrix`."""
    linear, shift = matrix[:, None, :, :2], matrix[:, None, :, 2]
    middle = (linear * middles(boxes)[:, :, None]).sum(3) + shift
    half = (linear.abs() * sides(boxes)[:, :, None]).sum(3) / 2
    return torch.cat([middle - half, middle + half], 2)


def _area(lengths: Tensor) -> Tensor:
    return lengths[..., 0] * lengths[..., 1]
