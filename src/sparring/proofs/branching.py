"""Branch and bound: split the ball on the sign of a ReLU, until every part is proved.

Each part is a row of `Crown`, which supposes some units on or off (Wang et al., arXiv 2103.06624).
The unit to split is the best of a few whose lines cost most (De Palma et al., arXiv 2104.06718).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.proofs.crown import Crown, Leeways
from sparring.proofs.relaxations import Leeway, Rectifier
from sparring.proofs.rows import Rows

_STEPS = 12  # for a part, which starts from its parent's choices
_CANDIDATES = 4
_PARTS_AT_ONCE = 16
_MOST_VALUES = 2**23  # of each kind of choice, over the open parts


@dataclass(frozen=True)
class _Parts:
    """P x units, over all the ReLUs that are undecided on the whole ball."""

    sides: Tensor
    slopes: Tensor
    prices: Tensor
    losses: Tensor

    def __len__(self) -> int:
        return len(self.sides)

    def __getitem__(self, rows: Tensor | slice) -> "_Parts":
        return _Parts(*(each[rows] for each in vars(self).values()))

    def __add__(self, other: "_Parts") -> "_Parts":
        return _Parts(*map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True)))

    def split(self, units: Tensor) -> "_Parts":
        """Each part with its unit on, and then each with it off."""
        both = self + self
        signs = self.sides.new_tensor([1, -1]).repeat_interleave(len(self))
        both.sides.scatter_(1, units.repeat(2)[:, None], signs[:, None])
        return both


class Branching:
    def __init__(self, crown: Crown, row: Tensor, enough: float) -> None:
        """`row` weighs the scores, and is to be shown above `enough`."""
        self.crown, self.row, self.enough = crown, row, enough
        self.last = len(crown.layers) - 1
        boxes, entry = crown.intervals.boxes, crown.intervals.network.entry
        self.units = {  # by each ReLU's place
            place: layer.undecided(boxes[layer.sources[0]]).flatten().nonzero()[:, 0]
            for place, layer in enumerate(crown.layers)
            if isinstance(layer, Rectifier) and place > entry
        }

    def proves(self) -> bool:
        """False if the work runs out, or the open parts outgrow it."""
        count = sum(map(len, self.units.values()))
        if not count or not self.crown.affordable(self.last, 4 * _STEPS):
            return False
        blank = self.row.new_zeros(1, count, dtype=torch.float32)
        parts = self._still_open(_Parts(blank, blank + 0.5, blank, blank), 3 * _STEPS)
        at_once = min(_PARTS_AT_ONCE, max(1, self.crown.cost(self.last).slice // 2 // _CANDIDATES))
        while len(parts):
            # Each open part needs two more at the least.
            hopeless = 2 * len(parts) > self.crown.affordable(self.last, _STEPS + _CANDIDATES)
            if hopeless or len(parts) * count > _MOST_VALUES:
                return False
            some, parts = parts[:at_once], parts[at_once:]
            if not (some.losses.amax(1) > 0).all():  # nothing is left to split
                return False
            parts += self._still_open(some.split(self._best_units(some)), _STEPS)
        return True

    def _best_units(self, parts: _Parts) -> Tensor:
        losses, units = parts.losses.topk(min(_CANDIDATES, parts.losses.shape[1]))
        each = torch.arange(len(parts), device=units.device).repeat_interleave(units.shape[1])
        halves = parts[each].split(units.flatten())
        values = self.crown.estimate(self.last, self._rows(halves), self._leeways(halves))
        merit = values.view(2, *units.shape).clamp_max(self.enough).sum(0)
        merit = merit.nan_to_num(-1e30).masked_fill(~(losses > 0), -math.inf)
        return units.gather(1, merit.argmax(1, keepdim=True))[:, 0]

    def _still_open(self, parts: _Parts, steps: int) -> _Parts:
        leeways = self._leeways(parts)
        values = self.crown.bound(self.last, self._rows(parts), steps, 1.5 * self.enough, leeways)

        def packed(name: str) -> Tensor:
            chosen = [getattr(leeways[place], name).detach().flatten(1) for place in self.units]
            pairs = zip(chosen, self.units.values(), strict=True)
            return torch.cat([each[:, units] for each, units in pairs], 1).float()

        climbed = _Parts(parts.sides, packed("slopes"), packed("prices"), packed("losses"))
        return climbed[values <= self.enough]

    def _rows(self, parts: _Parts) -> Rows:
        return Rows(self.row.expand(len(parts), -1), tuple(self.row.shape))

    def _leeways(self, parts: _Parts) -> Leeways:
        leeways, start = {}, 0
        for place, units in self.units.items():
            shape = self.crown.layers[place].shape
            blank = parts.sides.new_zeros(len(parts), math.prod(shape))
            slopes, sides, prices = (
                blank.index_copy(1, units, each[:, start : start + len(units)]).view(-1, *shape)
                for each in (parts.slopes, parts.sides, parts.prices)
            )
            leeways[place] = Leeway(slopes.requires_grad_(), sides, prices.requires_grad_())
            start += len(units)
        return leeways
