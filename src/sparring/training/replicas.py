"""A recipe's networks on every rank, kept equal."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sparring.core.model import device_of
from sparring.parallel.ranks import Ranks
from sparring.training.recipe import Recipe


class _Gate(nn.Module):
    """Lets DDP watch a network's gradients, though the network is never called through it.

    Phases call the bare networks as often as they like. Only the loss passes through here, which
    tells DDP that a backward pass is coming and which weights it will reach.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        # A phase may leave weights out. DDP warns on every rank unless the first pass does.
        self.unused = nn.Parameter(torch.zeros(1, device=device_of(network)))

    def forward(self, loss: Tensor) -> Tensor:
        return loss


class Replicas:
    def __init__(self, recipe: Recipe, ranks: Ranks) -> None:
        """Every rank takes the first one's weights."""
        self.ranks = ranks
        self.weights = {name: recipe.weights_of(name) for name in recipe.networks}
        self._gates: Mapping[str, DistributedDataParallel] = {}
        if ranks.size > 1:
            self._group = ranks.group_for(device_of(next(iter(recipe.networks.values()))))
            self._gates = {
                name: DistributedDataParallel(
                    _Gate(network), process_group=self._group, find_unused_parameters=True
                )
                for name, network in recipe.networks.items()
            }
        for gate in self._gates.values():
            # It would write into them between the two passes. Torch 2.13 renamed the argument for
            # this, but the attribute serves in every version.
            gate.broadcast_buffers = False

    def backward(self, name: str, loss: Tensor, *, average: bool, retain_graph: bool) -> None:
        """Add to the gradients of one network alone, and then `average` them over the ranks."""
        gate = self._gates.get(name)
        with nullcontext() if gate is None or average else gate.no_sync():
            loss = loss if gate is None else gate(loss)
            loss.backward(inputs=self.weights[name], retain_graph=retain_graph)

    def share(self, tensors: Iterable[Tensor]) -> None:
        """Give every rank the first one's values, in a message for each type."""
        if self.ranks.size == 1:
            return
        by_type: dict[torch.dtype, list[Tensor]] = {}
        for tensor in tensors:
            by_type.setdefault(tensor.dtype, []).append(tensor)
        for alike in by_type.values():
            message = torch.cat([tensor.flatten() for tensor in alike])
            dist.broadcast(message, 0, self._group)
            for tensor, part in zip(alike, message.split([t.numel() for t in alike]), strict=True):
                tensor.copy_(part.view_as(tensor))
