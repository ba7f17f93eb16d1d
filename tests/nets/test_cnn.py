import pytest
import torch

from sparring.nets import CNN, SmallCNN


@pytest.mark.parametrize("kind", [SmallCNN, CNN])
@pytest.mark.parametrize("size", [(28, 28), (8, 64), (33, 47), (128, 128)])
def test_any_size_gives_a_score_for_each_class(kind, size):
    assert kind(channels=3, classes=7, size=size)(torch.rand(2, 3, *size)).shape == (2, 7)


@pytest.mark.parametrize("side", [28, 32, 224])
def test_the_small_one_stays_small(side):
    network = SmallCNN(channels=3, classes=10, size=(side, side))
    assert sum(weight.numel() for weight in network.parameters()) < 250_000
