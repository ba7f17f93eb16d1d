"""What one layer's routing is given, whichever code carries it out."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

TINY = 1e-9  # keeps a parent with no children, or no activation, finite


class Learned(NamedTuple):
    """All that takes a gradient, for N images of C capsules and J types of parent."""

    pose: Tensor  # N x C x 4 x 4
    activation: Tensor  # N x C
    weight: Tensor  # K x J x 4 x 4; a parent's child number i votes through weight[i % K]
    bias: Tensor | None  # as `weight`, for affine votes
    beta_v: Tensor  # J
    beta_a: Tensor  # J


@dataclass(frozen=True)
class Wiring:
    """All that is fixed, for parents at P positions with I children each."""

    children: Tensor  # P x I indices into C; windows may overlap, and may leave capsules out
    shift: Tensor | None  # I x 4 x 4, added to a child's every vote: coordinate addition
    sharpness: tuple[float, ...]  # lambda, for each iteration
    scale: float  # of the cost, which evens out how much data the layers' parents receive
    floor: float  # added to each variance, which is 0 for a parent with one child


class Routed(NamedTuple):
    pose: Tensor  # N x P x J x 4 x 4
    logit: Tensor  # N x P x J: the activation before its sigmoid
