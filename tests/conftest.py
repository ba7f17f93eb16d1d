import copy
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from torch import nn

from sparring.data import Images, open_source
from sparring.runs.demo import trained

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public models and images, which a plain clone does not have."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SPARRING_TEST_DATA", default))
    if not folder.is_dir():
        reason = f"no public test data at {folder}; set SPARRING_TEST_DATA"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def _hardened():
    return trained(hardened=True, epochs=3)


@pytest.fixture
def hardened(_hardened):
    """`cnn-small`, briefly hardened against Linf 0.1: a fresh copy of the bare network."""
    return copy.deepcopy(_hardened.network)


@pytest.fixture(scope="session")
def clothes(_hardened):
    """100 test images of Fashion-MNIST, and their labels."""
    images = Images(open_source("fashion-mnist"), _hardened.preprocessing, _hardened.classes)
    batch = images.batch(range(100))
    return batch.x, batch.y


class Linear(nn.Sequential):
    """A linear classifier with images far from the walls of [0, 1], so distances are known."""

    def __init__(self, classes=10, shape=(3, 6, 6), count=40):
        generator = torch.Generator().manual_seed(classes)
        super().__init__(nn.Flatten(), nn.Linear(torch.Size(shape).numel(), classes))
        self[1].weight.data.normal_(generator=generator)
        self[1].bias.data = -self[1].weight.data.sum(1) / 2
        self.requires_grad_(False)
        self.x = 0.3 + 0.4 * torch.rand(count, *shape, generator=generator)
        self.y = self(self.x).argmax(1)

    def distances(self, norm):
        """Images x classes: the smallest change at which each class ties with the label."""
        scores, weight = self(self.x).double(), self[1].weight.double()
        gaps = scores.gather(1, self.y[:, None]) - scores
        slopes = weight[None] - weight[self.y][:, None]  # images x classes x values
        if norm in ("linf", "l2"):
            distances = gaps / slopes.norm(p={"linf": 1, "l2": 2}[norm], dim=2)
            return distances.nan_to_num(torch.inf)
        # The steepest values, or the most useful pixels, go to their wall one after another.
        room = ((slopes > 0).double() - self.x.flatten(1)[:, None]).abs()
        worth = slopes.abs() * room
        if norm == "l0":
            worth = worth.unflatten(2, (self.x.shape[1], -1)).sum(2).sort(descending=True).values
            return (worth.cumsum(2) <= gaps[..., None]).sum(2) + 1.0
        order = slopes.abs().argsort(descending=True)
        worth, room = worth.gather(2, order), room.gather(2, order)
        used = ((gaps[..., None] - worth.cumsum(2) + worth) / worth).clamp(0, 1)
        return (used * room).sum(2).nan_to_num(torch.inf)

    def distance(self, norm):
        return self.distances(norm).amin(1)


@pytest.fixture
def linear():
    return Linear
