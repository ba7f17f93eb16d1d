"""Linear bounds for one image: rows are pulled back through the layers to the ball.

This is CROWN (Zhang et al., arXiv 1811.00866). With steps, each row also climbs on the slopes of
its lines (Xu et al., arXiv 2011.13824) and on the prices of its suppositions (arXiv 2103.06624).
The climb runs in float32, and only a last pass in float64 counts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sparring.proofs.intervals import Intervals
from sparring.proofs.layers import Affine, Box, Conv, Dense, Scale
from sparring.proofs.network import Network
from sparring.proofs.region import Region
from sparring.proofs.relaxations import Leeway, Relaxed
from sparring.proofs.rows import Rows

_SLICE_VALUES = 2**20  # of the rows that go back together, over all layers
_PER_VALUE = 20  # multiplications that take as long as all that is done to one weight of a row
_SLOPE_RATE, _PRICE_RATE, _COOLING = 0.3, 0.1, 0.93

Leeways = dict[int, Leeway]  # by the layer's place


@dataclass
class Cost:
    """Of one row."""

    values: int = 0
    work: int = 0  # multiplications

    @property
    def slice(self) -> int:
        return max(1, _SLICE_VALUES // max(1, self.values))


@dataclass
class Workshop:
    """What all the images of one network share."""

    quick: Network  # in float32
    on_work: Callable[[], None]
    costs: dict[int, Cost] = field(default_factory=dict)  # of a row that starts at each place


class Crown:
    def __init__(self, intervals: Intervals, workshop: Workshop) -> None:
        """`intervals` are those of one image, and are tightened in place."""
        self.intervals, self.workshop = intervals, workshop
        self.layers = intervals.network.layers
        self.work = self.spent = 0  # the multiplications that are left, and those done

    def tighten(self, steps: int) -> None:
        """Bound the undecided units of each layer in turn, the widest first, while work is left."""
        intervals, entry = self.intervals, self.intervals.network.entry
        for place in range(entry + 1, len(self.layers)):
            layer = self.layers[place]
            if isinstance(layer, Relaxed) and not self._is_exact(source := layer.sources[0]):
                self._tighten(source, layer.undecided(intervals.boxes[source]), steps)
            intervals.update(place)

    def affordable(self, place: int, steps: int) -> int:
        """The rows that the work left would pay for."""
        return max(0, self.work) // (self.cost(place).work * (1 + steps))

    def cost(self, place: int) -> Cost:
        if place not in self.workshop.costs:
            shape, like = self.layers[place].shape, self.intervals.boxes[0].lower
            rows = Rows.picking(like.new_zeros(1).long(), like.new_ones(1), shape)
            lowest(self.intervals, place, rows, None, cost := Cost())
            self.workshop.costs[place] = cost
        return self.workshop.costs[place]

    def bound(
        self,
        place: int,
        rows: Rows,
        steps: int,
        enough: Tensor | float = math.inf,
        leeways: Leeways | None = None,
    ) -> Tensor:
        """A value that each row never falls below. The climb ends once all have `enough`."""
        if steps:
            leeways = {} if leeways is None else leeways
            self._climb(place, rows, steps, enough, leeways)
        self._spend(place, len(rows))
        with torch.no_grad():
            return lowest(self.intervals, place, rows, leeways).nan_to_num(-math.inf, -math.inf)

    def estimate(self, place: int, rows: Rows, leeways: Leeways) -> Tensor:
        """As `bound` with no steps, but in float32, and so no proof."""
        self._spend(place, len(rows))
        with torch.no_grad():
            return lowest(self._quick(), place, rows.holding(rows.weights.float()), leeways)

    def _tighten(self, place: int, undecided: Tensor, steps: int) -> None:
        box, shape = self.intervals.boxes[place], self.layers[place].shape
        lower, upper = (side.flatten().clone() for side in box)
        units = undecided.flatten().nonzero()[:, 0]
        # Half of what is left is kept for the later layers.
        count = self.affordable(place, steps) // 4
        if count < len(units):
            units = units[(upper - lower)[units].argsort(descending=True, stable=True)[:count]]
        for some in units.split(max(1, self.cost(place).slice // 2)) if len(units) else ():
            signs = lower.new_tensor([1, -1]).repeat_interleave(len(some))
            least, most = self.bound(
                place, Rows.picking(some.repeat(2), signs, shape), steps
            ).chunk(2)
            lower[some], upper[some] = lower[some].maximum(least), upper[some].minimum(-most)
        self.intervals.boxes[place] = Box(lower.view(1, *shape), upper.view(1, *shape))

    def _is_exact(self, place: int) -> bool:
        """Whether intervals are already the best there is: for one linear layer on a box."""
        entry = self.intervals.network.entry
        while place > entry and isinstance(self.layers[place], Scale):
            place = self.layers[place].sources[0]
        layer = self.layers[place]
        is_first = isinstance(layer, Conv | Dense) and layer.sources == (entry,)
        return place <= entry or (is_first and self.intervals.region.centre is None)

    def _climb(
        self, place: int, rows: Rows, steps: int, enough: Tensor | float, leeways: Leeways
    ) -> None:
        """Adam, by hand: each row's choices are its own, and stop moving once it has enough."""
        quick, rows = self._quick(), rows.holding(rows.weights.float())
        memory: dict[int, tuple[Tensor, Tensor]] = {}
        for step in range(1, steps + 1):
            self._spend(place, len(rows))
            with torch.enable_grad():
                value = lowest(quick, place, rows, leeways)
            short = value.detach() <= enough
            choices = [
                (choice, rate, most)
                for each in leeways.values()
                for choice, rate, most in (
                    (each.slopes, _SLOPE_RATE, 1.0),
                    (each.prices, _PRICE_RATE, math.inf),
                )
                if choice is not None
            ]
            if not (choices and value.requires_grad and short.any()):
                return
            tensors = [choice for choice, _, _ in choices]
            gradients = torch.autograd.grad(value, tensors, short.float(), materialize_grads=True)
            for number, ((choice, rate, most), gradient) in enumerate(
                zip(choices, gradients, strict=True)
            ):
                gradient = gradient.nan_to_num_(0, 0, 0)
                mean, square = memory.setdefault(number, (gradient.clone(), gradient.square()))
                mean.lerp_(gradient, 0.3).mul_(short.view(-1, *[1] * (mean.ndim - 1)))
                square.lerp_(gradient.square(), 0.1)
                length = rate * _COOLING ** (step * min(1, 20 / steps))
                choice.data.addcdiv_(mean, square.sqrt().add_(1e-12), value=length).clamp_(0, most)

    def _quick(self) -> Intervals:
        def single(values: Tensor | None) -> Tensor | None:
            return None if values is None else values.float()

        own = self.intervals
        ball = (own.region.centre, own.region.reach, own.region.error)
        boxes = [Box(box.lower.float(), box.upper.float()) for box in own.boxes]
        region = Region(boxes[own.network.entry], *map(single, ball))
        return Intervals(self.workshop.quick, region, boxes, [*map(single, own.errors)], True)

    def _spend(self, place: int, rows: int) -> None:
        work = rows * self.cost(place).work
        self.workshop.on_work()
        self.work, self.spent = self.work - work, self.spent + work


def lowest(
    intervals: Intervals, start: int, rows: Rows, leeways: Leeways | None, cost: Cost | None = None
) -> Tensor:
    """One pass back from the layer at `start`."""
    layers, entry = intervals.network.layers, intervals.network.entry
    waiting, least = {start: rows}, rows.weights.new_zeros(len(rows))
    for place in range(start, entry, -1):
        if place not in waiting:
            continue
        layer, rows = layers[place], waiting.pop(place)
        if (error := intervals.errors[place]) is not None:
            least = least - rows.holding(rows.weights.detach().abs()).dot(error)
        if isinstance(layer, Relaxed):
            leeway = None if leeways is None else leeways.setdefault(place, Leeway())
            pulled, constant = layer.pull(rows, intervals.boxes[layer.sources[0]], leeway)
            earlier, least = [pulled], least + constant
        else:
            assert isinstance(layer, Affine)
            least = least if layer.bias is None else least + rows.dot(layer.bias)
            earlier = layer.pull(rows, [layers[source].shape for source in layer.sources])
        for source, each in zip(layer.sources, earlier, strict=True):
            waiting[source] = waiting[source] + each if source in waiting else each
        if cost is not None:
            values = sum(each.weights.numel() for each in earlier)
            terms = layer.terms if isinstance(layer, Conv | Dense) else 0
            cost.values += values
            cost.work += _PER_VALUE * values + terms * rows.weights.numel()
    if cost is not None:
        cost.work += _PER_VALUE * waiting[entry].weights.numel()
    return least + intervals.region.lowest(waiting[entry])
