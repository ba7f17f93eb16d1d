"""A sticker that may lie anywhere on an image (Brown et al., arXiv 1712.09665).

A placement is one homography for each image. Colour and opacity are sampled through it together,
bilinearly, and only within a window around the patch.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core import randomness
from sparring.core.errors import InputError
from sparring.threats import physical

TOO_FINE = 1.5  # a patch's pixels to each of the image's, past which sampling would skip some

_DISTANCE = 4.0  # of the camera from a tilted patch, in the patch's half-diagonals


class Placement(NamedTuple):
    matrix: Tensor  # N x 3 x 3: from the patch's pixels to the image's, both about the centre
    centre: Tensor  # N x 2: right and down from the image's corner, in pixels
    degrees: Tensor  # N, anticlockwise
    keys: Tensor  # N, for the light and the camera


@dataclass(frozen=True, eq=False)
class Patch:
    """A patch's outline, and how it may lie. Its pixels are the attacker's variable."""

    mask: Tensor  # h x w opacity
    size: tuple[int, int]  # of the images
    area: float  # the share of an image that it covers, seen face on
    rotate: float = 22.5  # degrees either way
    scale: float = 0.0  # the share by which its sides may be longer or shorter
    tilt: float = 0.0  # degrees by which it may face away from the camera
    region: tuple[float, float, float, float] = (0, 0, 1, 1)  # left, top, right, bottom
    physical: bool = False

    def __post_init__(self) -> None:
        if self.area * math.prod(self.size) < 1:
            raise InputError(
                f"--area {self.area:g} is less than one pixel of a {self.size[0]} x "
                f"{self.size[1]} image. Give a larger share."
            )
        low, high = self._bounds
        room = float(((high - low) / self._reach).min())
        if room < 1 - 1e-5:
            most = math.floor(1000 * self.area * room**2) / 1000
            where = "the image" if self.region == (0, 0, 1, 1) else "the --region"
            mend = f"Give an --area up to {most:g}" if most else "Give a larger --region"
            raise InputError(
                f"A patch of this shape and area {self.area:g} does not fit within {where} in "
                f"every pose. {mend}, or choose a shape and poses that need less room."
            )

    def over(self, x: Tensor, labels: Tensor) -> Self:
        """Ready for these images, where its place depends on what they show."""
        return self

    def sample(self, keys: Tensor, at: Tensor | None = None) -> Placement:
        """A placement for each key, with all of the patch inside the region.

        `at` (N x 2, from 0 to 1) fixes the place: across and down, within what is allowed.
        """
        draws = randomness.uniform(randomness.derive(keys, "placement"), (6,))
        degrees = (2 * draws[:, 0] - 1) * self.rotate
        stretch = 1 + (2 * draws[:, 1] - 1) * self.scale
        matrix = self._matrix(degrees, stretch, draws[:, 2] * self.tilt, draws[:, 3] * 360)
        centre = self._centre(matrix, draws[:, 4:] if at is None else at, drawn=at is None)
        return Placement(matrix, centre, degrees, keys)

    def apply(self, x: Tensor, pixels: Tensor, placement: Placement) -> Tensor:
        """The images with the patch on them. `pixels` is C x h x w, or that for each image."""
        rows, channels, _, width = x.shape
        mask = self.mask.to(x.device).expand(rows, 1, -1, -1)
        # Colour times opacity, so that what lies outside the outline cannot bleed in.
        layers = torch.cat([pixels * mask, mask], 1)
        across, down = self._window(placement)
        seen = F.grid_sample(layers, self._grid(placement, across, down), align_corners=False)
        if self.physical:
            seen = physical.photographed(seen, placement.keys)
        places = (down * width + across).view(rows, 1, -1).expand(-1, channels, -1)
        flat, seen = x.flatten(2), seen.flatten(2)
        covered = flat.gather(2, places) * (1 - seen[:, -1:]) + seen[:, :-1]
        # Only rounding can leave [0, 1], and that must not cost a pixel its gradient.
        covered = covered + (covered.clamp(0, 1) - covered).detach()
        return flat.scatter(2, places, covered).view(x.shape)

    def boxes(self, placement: Placement) -> Tensor:
        """N x 4: left, top, right and bottom of each placed patch."""
        return torch.cat([placement.centre + side for side in self._extent(placement.matrix)], 1)

    @cached_property
    def zoom(self) -> float:
        """The image's pixels to each of the patch's, along a side."""
        return math.sqrt(self.area * math.prod(self.size) / float(self.mask.sum()))

    def _centre(self, matrix: Tensor, at: Tensor, *, drawn: bool) -> Tensor:
        first, last = self._extent(matrix)
        low, high = (each.to(at.device) for each in self._bounds)
        return torch.lerp(low - first, high - last, at)

    def _matrix(self, degrees: Tensor, stretch: Tensor, tilt: Tensor, towards: Tensor) -> Tensor:
        """Lean the patch away in the direction `towards`, project it, then turn and scale it."""
        turn, tilt, towards = map(torch.deg2rad, (degrees, tilt, towards))
        away = torch.stack([towards.cos(), towards.sin()], 1)
        along = away[:, :, None] * away[:, None]
        lean = torch.eye(2, device=turn.device) - (1 - tilt.cos())[:, None, None] * along
        spin = torch.stack([turn.cos(), turn.sin(), -turn.sin(), turn.cos()], 1).view(-1, 2, 2)
        matrix = turn.new_zeros(len(turn), 3, 3)
        matrix[:, :2, :2] = _product(spin, lean) * (stretch * self.zoom)[:, None, None]
        matrix[:, 2, :2] = (
            away * tilt.sin()[:, None] / (_DISTANCE * math.hypot(*self.mask.shape) / 2)
        )
        matrix[:, 2, 2] = 1
        return matrix

    def _extent(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """N x 2 each: the least and the greatest offsets of the outline from its centre."""
        moved = _product(matrix, self._outline.to(matrix.device))
        return (moved[:, :2] / moved[:, 2:]).aminmax(dim=2)

    def _window(self, placement: Placement) -> tuple[Tensor, Tensor]:
        """The columns (N x 1 x w) and the rows (N x h x 1) that each placement can touch."""
        low, high = (each.to(placement.centre.device).long() for each in self._bounds)
        margin = math.ceil(self.zoom * (1 + self.scale)) + physical.BLUR_RADIUS * self.physical
        sides = (self._reach.ceil().long().to(low.device) + 2 * margin + 1).minimum(high - low)
        first = (placement.centre + self._extent(placement.matrix)[0]).floor().long() - margin
        first = first.clamp(low, high - sides)
        across, down = (
            first[:, axis, None] + torch.arange(side, device=low.device)
            for axis, side in enumerate(sides.tolist())
        )
        return across[:, None], down[:, :, None]

    def _grid(self, placement: Placement, across: Tensor, down: Tensor) -> Tensor:
        """N x h x w x 2: where on the patch, from -1 to 1, each pixel of the window looks."""
        right = across + 0.5 - placement.centre[:, 0, None, None]
        below = down + 0.5 - placement.centre[:, 1, None, None]
        back = torch.linalg.inv(placement.matrix)[..., None, None]
        u, v, depth = (
            back[:, i, 0] * right + back[:, i, 1] * below + back[:, i, 2] for i in range(3)
        )
        depth = depth.clamp_min(1e-6) / 2  # beyond the horizon there is no patch
        height, width = self.mask.shape
        return torch.stack([u / (depth * width), v / (depth * height)], 3).clamp_(-4, 4)

    @cached_property
    def _outline(self) -> Tensor:
        """3 x points: the outer corners of each row of the mask, which span its convex hull."""
        solid, (height, width) = self.mask.cpu() > 0, self.mask.shape
        rows = solid.any(1).nonzero()[:, 0]
        left, right = solid[rows].byte().argmax(1), width - solid[rows].flip(1).byte().argmax(1)
        across = torch.cat([left, left, right, right]) - width / 2
        down = torch.cat([rows, rows + 1, rows, rows + 1]) - height / 2
        return torch.stack([across, down, torch.ones_like(down)])

    @cached_property
    def _bounds(self) -> tuple[Tensor, Tensor]:
        """The region's corners, across and down, at the nearest whole pixels."""
        corners = torch.tensor(self.region).view(2, 2) * torch.tensor(self.size[::-1])
        low, high = corners.float().round()
        return low, high

    @cached_property
    def _reach(self) -> Tensor:
        """The most width and height that the patch takes in any pose."""
        turns = torch.linspace(-self.rotate, self.rotate, 2 * math.ceil(self.rotate) + 1)
        leans = [(0.0, 0.0)] + [
            (self.tilt * share, float(towards))
            for share in ((0.25, 0.5, 0.75, 1) if self.tilt else ())
            for towards in range(0, 360, 15)
        ]
        reach = torch.zeros(2)
        for lean in leans:
            pose = (torch.full_like(turns, value) for value in (1 + self.scale, *lean))
            first, last = self._extent(self._matrix(turns, *pose))
            reach = reach.maximum((last - first).amax(0))
        return reach


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, which neither autocast nor TF32 can round."""
    return (left[..., None] * right[..., None, :, :]).sum(-2)
