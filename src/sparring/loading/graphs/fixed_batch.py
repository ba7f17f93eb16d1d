"""Running a graph whose batch size is fixed on a batch of any size."""

import torch
from torch import Tensor, nn

from sparring.loading.graphs.input_layout import scores_in


class InGroups(nn.Module):
    """Calls `network` on `rows` images at a time."""

    def __init__(self, network: nn.Module, rows: int) -> None:
        super().__init__()
        self.network = network
        self.rows = rows

    def forward(self, x: Tensor) -> Tensor:
        groups = _filled(x, self.rows).split(self.rows)
        return torch.cat([scores_in(self.network(group), self.rows) for group in groups])[: len(x)]


class AllGroupsAtOnce(nn.Module):
    """Calls `network` once, on groups x `rows` x C x H x W."""

    def __init__(self, network: nn.Module, rows: int) -> None:
        super().__init__()
        self.network = network
        self.rows = rows

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.network(_filled(x, self.rows).unflatten(0, (-1, self.rows)))
        return scores.flatten(0, 1)[: len(x)]


def _filled(x: Tensor, rows: int) -> Tensor:
    """`x` with blank images added, up to a whole number of groups, and at least one."""
    missing = -len(x) % rows if len(x) else rows
    return torch.cat([x, x.new_zeros(missing, *x.shape[1:])]) if missing else x
