"""Running a graph whose batch size is fixed on a batch of any size."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from sparring.loading.detectors.heads import final_boxes
from sparring.loading.graphs.input_layout import with_rows


class InGroups(nn.Module):
    """Calls `network` on `rows` images at a time."""

    def __init__(self, network: nn.Module, rows: int) -> None:
        super().__init__()
        self.network = network
        self.rows = rows

    def forward(self, x: Tensor) -> Any:
        groups = _filled(x, self.rows).split(self.rows)
        outputs = [with_rows(self.network(group), self.rows) for group in groups]
        if final_boxes(outputs[0]):
            return [boxes for each in outputs for boxes in final_boxes(each) or ()][: len(x)]

        def joined(*parts: Any) -> Any:
            return torch.cat(parts)[: len(x)] if isinstance(parts[0], Tensor) else parts[0]

        return tree_map(joined, *outputs)


class AllGroupsAtOnce(InGroups):
    """Calls `network` once, on groups x `rows` x C x H x W."""

    def forward(self, x: Tensor) -> Any:
        output = self.network(_filled(x, self.rows).unflatten(0, (-1, self.rows)))
        return tree_map(lambda part: part.flatten(0, 1)[: len(x)], output)


def _filled(x: Tensor, rows: int) -> Tensor:
    """`x` with blank images added, up to a whole number of groups, and at least one."""
    missing = -len(x) % rows if len(x) else rows
    return torch.cat([x, x.new_zeros(missing, *x.shape[1:])]) if missing else x
