import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sparring.training import Recipe


@pytest.fixture
def data():
    """23 images, so that the last batch is short."""
    generator = torch.Generator().manual_seed(0)
    return torch.rand(23, 1, 4, 4, generator=generator), torch.arange(23) % 3


@pytest.fixture
def dense():
    def make(*between, seed=0):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Flatten(), nn.Linear(16, 8), *between, nn.Tanh(), nn.Linear(8, 3))

    return make


@pytest.fixture
def descent():
    """A recipe of plain gradient descent on the cross-entropy."""

    def make(network, optimiser=torch.optim.SGD, **changes):
        fields = {
            "networks": {"net": network},
            "optimisers": optimiser(network.parameters(), 0.1),
            "phases": [lambda step: {"net": F.cross_entropy(network(step.x), step.y)}],
            "schedule": lambda done: 1.0,
        }
        return Recipe(**fields | changes)

    return make
