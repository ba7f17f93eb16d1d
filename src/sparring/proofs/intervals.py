"""Interval bounds (Gowal et al., arXiv 1810.12715): a box around each layer, for a whole batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.proofs.layers import Box, Conv, Dense
from sparring.proofs.network import Network
from sparring.proofs.region import Region
from sparring.proofs.rows import Rows
from sparring.threats import Ball

FOLDED_WEIGHTS = 2**16  # the largest last layer that is folded into each image's margins


@dataclass
class Intervals:
    network: Network
    region: Region
    boxes: list[Box]  # each layer's. With rounding, they hold what float32 computes.
    errors: list[Tensor | None]  # how far each layer's own rounding may move it
    rounded: bool

    @classmethod
    def around(cls, network: Network, x: Tensor, ball: Ball, *, rounded: bool) -> "Intervals":
        """`rounded` allows for float32, in the model and in `Ball.contains`. Training need not."""
        eps = ball.eps * (1 + 1e-6) + 2e-7 if rounded else ball.eps
        box = Box((x - eps).clamp_min(0), (x + eps).clamp_max(1))
        made = cls(network, Region(box), [box], [None], rounded)
        for place in range(1, network.entry + 1):
            made.update(place)
        made.region = made._stretched(x, eps) if ball.norm == "l2" else Region(made.boxes[-1])
        for place in range(network.entry + 1, len(network.layers)):
            made.update(place)
        return made

    def update(self, place: int) -> None:
        """Bound a layer from its sources' boxes. A box that it has can only shrink."""
        layer = self.network.layers[place]
        sources = [self.boxes[source] for source in layer.sources]
        box = layer.interval(*sources)
        if isinstance(layer, Conv | Dense) and layer.sources[0] == self.network.entry:
            from_ball = self.region.through(layer)
            box = box if from_ball is None else box.within(from_ball)
        error = layer.rounding(*sources) if self.rounded else None
        if place == len(self.boxes):
            self.boxes.append(box.widened(error))
            self.errors.append(error)
        else:
            self.boxes[place] = self.boxes[place].within(box.widened(error))
            self.errors[place] = error

    def leads(self, label: Tensor) -> Tensor:
        """N x classes: the least by which the label's score exceeds each class's; 0 for its own."""
        last, (lower, upper) = self.network.layers[-1], self.boxes[-1]
        leads = lower.gather(1, label[:, None]) - upper
        if isinstance(last, Dense) and last.weight.numel() <= FOLDED_WEIGHTS:
            # The two scores move together, which their boxes alone do not show.
            weights = last.weight[label][:, None] - last.weight  # N x classes x inputs
            leads = self._lowest(weights, last.sources[0])
            if last.bias is not None:
                leads = leads + last.bias[0, label][:, None] - last.bias
            if (error := self.errors[-1]) is not None:
                leads = leads - error.gather(1, label[:, None]) - error
        return leads.scatter(1, label[:, None], 0.0)

    def _lowest(self, weights: Tensor, source: int) -> Tensor:
        region = self.region if source == self.network.entry else Region(self.boxes[source])
        if region.centre is None:
            lower, upper = (side[:, :, None] for side in region.box)
            return (weights @ (upper + lower) - weights.abs() @ (upper - lower))[..., 0] / 2
        rows = (Rows(each, weights.shape[2:]) for each in weights.unbind(1))
        return torch.stack([region.lowest(each) for each in rows], 1)

    def _stretched(self, x: Tensor, eps: float) -> Region:
        """The L2 ball, after the pointwise layers have stretched it along each axis."""
        centres, reaches, errors = [x], [torch.full_like(x, eps)], [torch.zeros_like(x)]
        for place, layer in enumerate(self.network.layers[1 : self.network.entry + 1], 1):
            boxes = [self.boxes[source] for source in layer.sources]
            middles = [centres[source] for source in layer.sources]
            centres.append(layer(*middles))
            reach, error = (
                layer.stretch(boxes, middles, [each[source] for source in layer.sources])
                for each in (reaches, errors)
            )
            reaches.append(reach)
            own = self.errors[place]
            errors.append(error if own is None else error + own)
        return Region(self.boxes[self.network.entry], centres[-1], reaches[-1], errors[-1])
