"""Linear functions of one layer's values, a row for each.

A row that starts at one cell of a feature map depends only on a window of each earlier map. It
keeps just that window, which grows with each convolution until it would be as large as the map.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

Pair = tuple[int, int]


@dataclass(frozen=True)
class Rows:
    weights: Tensor  # R x the layer's shape; with `cells`, R x C x h x w, and 0 off the map
    shape: tuple[int, ...]  # the layer's
    cells: Tensor | None = None  # R x 2. A window's corner is at cell * stride - shift.
    stride: Pair = (1, 1)
    shift: Pair = (0, 0)

    @staticmethod
    def picking(units: Tensor, signs: Tensor, shape: tuple[int, ...]) -> "Rows":
        """Each row is one unit, by its flat index, times its sign."""
        if len(shape) != 3:
            weights = signs.new_zeros(len(units), torch.Size(shape).numel())
            return Rows(weights.scatter_(1, units[:, None], signs[:, None]).view(-1, *shape), shape)
        channel, cell = units // (shape[1] * shape[2]), units % (shape[1] * shape[2])
        weights = signs.new_zeros(len(units), shape[0]).scatter(1, channel[:, None], signs[:, None])
        cells = torch.stack([cell // shape[2], cell % shape[2]], 1)
        return Rows(weights[..., None, None], shape, cells)

    def __len__(self) -> int:
        return len(self.weights)

    def holding(self, weights: Tensor) -> "Rows":
        """Other weights in the same places."""
        rows = Rows(weights, self.shape, self.cells, self.stride, self.shift)
        if "_places" in vars(self) and weights.shape == self.weights.shape:
            vars(rows)["_places"] = self._places
        return rows

    def see(self, values: Tensor) -> Tensor:
        """1 x the layer's shape, lined up with the weights."""
        if self.cells is None or values.shape[2:] == (1, 1):
            return values
        by_cell = values.expand(1, *self.shape)[0].flatten(1).T.contiguous()
        places = self._places[0]
        return by_cell.index_select(0, places.flatten()).view(*places.shape, -1).permute(0, 3, 1, 2)

    def dot(self, values: Tensor) -> Tensor:
        return total(self.weights * self.see(values))

    def whole(self) -> "Rows":
        """Without windows."""
        if self.cells is None:
            return self
        weights = self.weights.flatten(2)
        places = self._places[0].flatten(1)[:, None].expand_as(weights)
        blank = weights.new_zeros(len(self), self.shape[0], self.shape[1] * self.shape[2])
        return Rows(blank.scatter_add(2, places, weights).view(-1, *self.shape), self.shape)

    def before(self, weights: Tensor, shape: tuple[int, ...], stride: Pair, pad: Pair) -> "Rows":
        """The rows on the input of a sliding layer, from `weights` on its padded input."""
        if self.cells is None:
            height, width = (shape[1 + n] + pad[n] - weights.shape[2 + n] for n in (0, 1))
            return Rows(F.pad(weights, (-pad[1], width, -pad[0], height)), shape)
        strides = (self.stride[0] * stride[0], self.stride[1] * stride[1])
        shift = (self.shift[0] * stride[0] + pad[0], self.shift[1] * stride[1] + pad[1])
        rows = Rows(weights, shape, self.cells, strides, shift)
        rows = rows.holding(weights * rows._places[1][:, None])
        return rows if weights[0, 0].numel() < shape[1] * shape[2] else rows.whole()

    def __add__(self, other: "Rows") -> "Rows":
        if self.cells is None or other.cells is None or self.stride != other.stride:
            return Rows(self.whole().weights + other.whole().weights, self.shape)
        both = (self, other)
        shift = [max(each.shift[n] for each in both) for n in (0, 1)]
        reach = [max(each.weights.shape[2 + n] - each.shift[n] for each in both) for n in (0, 1)]

        def widened(rows: Rows) -> Tensor:
            top, left = (shift[n] - rows.shift[n] for n in (0, 1))
            bottom, right = (reach[n] + rows.shift[n] - rows.weights.shape[2 + n] for n in (0, 1))
            return F.pad(rows.weights, (left, right, top, bottom))

        weights = widened(self) + widened(other)
        return Rows(weights, self.shape, self.cells, self.stride, (shift[0], shift[1]))

    @cached_property
    def _places(self) -> tuple[Tensor, Tensor]:
        """R x h x w: each window's flat places in the map, and whether they are on it."""
        assert self.cells is not None
        places, on_map = [], []
        for n in (0, 1):
            steps = torch.arange(self.weights.shape[2 + n], device=self.cells.device)
            along = self.cells[:, n, None] * self.stride[n] - self.shift[n] + steps
            places.append(along.clamp(0, self.shape[1 + n] - 1))
            on_map.append(places[-1] == along)
        flat = places[0][:, :, None] * self.shape[2] + places[1][:, None]
        return flat, on_map[0][:, :, None] & on_map[1][:, None]


def total(values: Tensor) -> Tensor:
    """The sum of each row, whatever its layout in memory."""
    return values.sum(tuple(range(1, values.ndim))) if values.ndim > 1 else values
