"""Layers of matrix capsules, as ordinary modules."""

import math
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sparring.core.errors import InputError, require, require_counts
from sparring.nets.capsules.problem import Learned, Wiring
from sparring.nets.capsules.routing import route

# While an audit sets it, the classes' gradient is that of their votes, unrouted. No value changes.
VOTES_ONLY = ContextVar("votes_only", default=False)

_WEIGHT_SIZE = 0.3
_FIRST_BETA_A = -1.5  # about cancels the cost of the first votes, so activations start near 1/2
# Saved weights hold only with these three.
_SHARPNESS = 0.01  # lambda's limit over the iterations
_DATA = 100  # every layer's costs are scaled as if a parent had this many children to itself
_BETA_A_UNIT = 10 / _SHARPNESS  # so that a step of 1 moves the activation's logit by about 1


class Capsules(NamedTuple):
    """A grid of capsules is N x H x W x types of them, and class capsules are N x classes."""

    pose: Tensor  # ... x 4 x 4
    activation: Tensor  # ..., between 0 and 1


class PrimaryCapsules(nn.Module):
    """Turns an N x `channels` x H x W feature map into `types` capsules at each position."""

    def __init__(self, channels: int, types: int) -> None:
        super().__init__()
        require_counts(channels=channels, types=types)
        self.pose = nn.Linear(channels, 16 * types)
        self.activation = nn.Linear(channels, types)
        for part in (self.pose, self.activation):
            nn.init.xavier_uniform_(part.weight)
            nn.init.normal_(part.bias, std=0.01)

    def forward(self, features: Tensor) -> Capsules:
        """A grid of capsules, of the feature map's height and width."""
        features = features.permute(0, 2, 3, 1)
        pose = self.pose(features).unflatten(3, (-1, 4, 4))
        return Capsules(pose, self.activation(features).sigmoid())


class RoutedCapsules(nn.Module):
    """Parents that find their poses and activations by EM routing among their children's votes."""

    weight: Tensor
    bias: Tensor | None
    beta_v: Tensor
    beta_a: Tensor

    def __init__(
        self, weights: int, types: int, iterations: int, floor: float, affine: bool, fused: bool
    ) -> None:
        super().__init__()
        require_counts(types=types, iterations=iterations)
        require(0 < floor < math.inf, "floor", floor, "a variance above 0, such as 1e-4")
        self.iterations, self.floor, self.fused = iterations, floor, fused
        _draw_weights(self, types, weights, affine)

    def _route(self, capsules: Capsules, children: Tensor, shift: Tensor | None) -> Capsules:
        """N x P x types parents, for `children` that are P x I places in the flattened grid."""
        self._check_weights(children.shape[1])
        learned = Learned(
            pose=capsules.pose.flatten(1, 3),
            activation=capsules.activation.flatten(1),
            weight=self.weight.transpose(0, 1),
            bias=None if self.bias is None else self.bias.transpose(0, 1),
            beta_v=self.beta_v,
            beta_a=_BETA_A_UNIT * self.beta_a,
        )
        sharpness = tuple(_SHARPNESS * (1 - 0.95**t) for t in range(1, self.iterations + 1))
        scale = _DATA * self.weight.shape[0] / children.shape[1]
        wiring = Wiring(children, shift, sharpness, scale, self.floor)
        pose, logit = route(learned, wiring, fused=self.fused)
        is_last = isinstance(self, ClassCapsules)
        if is_last and not torch.compiler.is_compiling() and VOTES_ONLY.get():
            even = route(learned, replace(wiring, sharpness=sharpness[-1:]), fused=self.fused).logit
            logit = logit.detach() + (even - even.detach())
        return Capsules(pose, logit.sigmoid())

    def _check_weights(self, children: int) -> None:
        """The kernels check no index, so any shape that could lead them astray is checked here."""
        shape = self.weight.shape
        fits = shape[2:] == (4, 4) and children % shape[1] == 0 and self.iterations > 0
        fits = fits and self.beta_v.shape == self.beta_a.shape == shape[:1]
        if not (fits and (self.bias is None or self.bias.shape == shape)):
            raise InputError(
                f"The weights and settings of this {type(self).__name__} no longer fit together. "
                "Build a new layer, rather than replacing a part of one."
            )

    def _grid_of(self, capsules: Capsules, types: int, least: int) -> tuple[int, int]:
        """The height and width, once the shapes are checked."""
        shape = capsules.activation.shape
        fits = len(shape) == 4 and shape[3] == types and capsules.pose.shape == (*shape, 4, 4)
        if not (fits and min(shape[1:3]) >= least):
            raise InputError(
                f"{type(self).__name__} takes N x H x W x {types} activations, with H and W at "
                f"least {least}, and a 4 x 4 pose for each. It was given {tuple(shape)} and "
                f"{tuple(capsules.pose.shape)}."
            )
        return shape[1], shape[2]


def _draw_weights(layer: RoutedCapsules, types: int, weights: int, affine: bool) -> None:
    # Types come first, as any classifier's head has its classes first.
    drawn = nn.init.trunc_normal_(torch.empty(types, weights, 4, 4))
    layer.weight = nn.Parameter(_WEIGHT_SIZE * drawn)
    layer.register_parameter("bias", nn.Parameter(torch.zeros_like(drawn)) if affine else None)
    # Lambda grows with the iterations. So that no class starts saturated, beta_v then cancels a
    # part of the cost of the first votes, whose variance is about the floor.
    kept = min(1.0, 2 / layer.iterations) if isinstance(layer, ClassCapsules) else 1.0
    layer.beta_v = nn.Parameter(torch.full((types,), (kept - 1) * math.log(layer.floor) / 2))
    layer.beta_a = nn.Parameter(torch.full((types,), kept * _FIRST_BETA_A))


def redraw_classes(layer: "ClassCapsules", classes: int) -> None:
    """Give the layer new weights for this many classes, on the device that it is on."""
    old = layer.weight
    _draw_weights(layer, classes, layer.in_types, layer.bias is not None)
    layer.to(old)


class ConvCapsules(RoutedCapsules):
    """Each window of children votes for `types` parents. Overlapping windows compete for a child.

    `floor` is added to each variance. `affine` adds a learned bias to each vote. `dropout` is the
    chance that training silences a parent. `fused=False` routes by the plain reference.
    """

    def __init__(
        self,
        in_types: int,
        types: int,
        *,
        kernel_size: int = 3,
        stride: int = 1,
        iterations: int = 2,
        floor: float = 1e-4,
        affine: bool = False,
        dropout: float = 0.0,
        fused: bool = True,
    ) -> None:
        require_counts(in_types=in_types, kernel_size=kernel_size, stride=stride)
        require(0 <= dropout < 1, "dropout", dropout, "a share below 1, such as 0.5")
        super().__init__(kernel_size**2 * in_types, types, iterations, floor, affine, fused)
        self.in_types, self.kernel_size, self.stride = in_types, kernel_size, stride
        self.dropout = nn.Dropout(dropout)

    def forward(self, capsules: Capsules) -> Capsules:
        """From a grid of capsules to the grid of their parents."""
        side, device = self.kernel_size, capsules.pose.device
        height, width = self._grid_of(capsules, self.in_types, side)
        places = torch.arange(height * width * self.in_types, device=device)
        windows = places.view(height, width, -1).unfold(0, side, self.stride)
        windows = windows.unfold(1, side, self.stride).movedim(2, 4)  # rows, columns, the window
        routed = self._route(capsules, windows.flatten(2).flatten(0, 1), None)
        pose, activation = (each.unflatten(1, windows.shape[:2]) for each in routed)
        if self.training and self.dropout.p:  # an activation is a probability, so is not rescaled
            activation = self.dropout(activation) * (1 - self.dropout.p)
        return Capsules(pose, activation)


class ClassCapsules(RoutedCapsules):
    """Every capsule of a grid votes for each class, through weights shared over the positions.

    With `coordinates`, a vote carries its child's column and row in entries [0, 3] and [1, 3].
    """

    def __init__(
        self,
        in_types: int,
        classes: int,
        *,
        coordinates: bool = True,
        iterations: int = 2,
        floor: float = 1e-4,
        affine: bool = False,
        fused: bool = True,
    ) -> None:
        require_counts(in_types=in_types, classes=classes)
        super().__init__(in_types, classes, iterations, floor, affine, fused)
        self.in_types, self.coordinates = in_types, coordinates

    def forward(self, capsules: Capsules) -> Capsules:
        """From a grid of capsules to one for each class."""
        height, width = self._grid_of(capsules, self.in_types, 1)
        places = torch.arange(height * width * self.in_types, device=capsules.pose.device)
        shift = None
        if self.coordinates:
            cells = places // self.in_types
            shift = torch.zeros(len(places), 4, 4, dtype=torch.float32, device=places.device)
            shift[:, 0, 3] = (cells % width + 0.5) / width
            shift[:, 1, 3] = (cells // width + 0.5) / height
        pose, activation = self._route(capsules, places[None], shift)
        return Capsules(pose[:, 0], activation[:, 0])
