from types import SimpleNamespace

import pytest
import torch
from torch import nn

import sparring


@pytest.fixture
def world():
    """Three clients of 8, 22 and 50 images. The brighter half of an image is its class."""
    generator = torch.Generator().manual_seed(0)
    x, y = 0.2 + 0.4 * torch.rand(80, 1, 4, 4, generator=generator), torch.arange(80) % 2
    x[y == 0, :, :2] += 0.15
    x[y == 1, :, 2:] += 0.15
    owners = ["a"] * 8 + ["b"] * 22 + ["c"] * 50
    order = torch.randperm(80, generator=generator)
    return SimpleNamespace(data=(x, y), clients=[owners[place] for place in order])


@pytest.fixture
def network():
    def make(*between):
        torch.manual_seed(0)
        layers = nn.Sequential(nn.Flatten(), nn.Linear(16, 6), *between, nn.Tanh(), nn.Linear(6, 2))
        return sparring.load_model(layers, size=4, channels=1)

    return make


@pytest.fixture
def judge():
    """The best linear model of the world."""
    layers = nn.Sequential(nn.Flatten(), nn.Linear(16, 2, bias=False))
    top = torch.tensor([1.0] * 8 + [0.0] * 8)
    layers[1].weight.data = torch.stack([top, 1 - top])
    return layers
