import pytest
import torch

from sparring.nets import CNN, SmallCNN
from sparring.nets.cnn import ToneCurve


@pytest.mark.parametrize("kind", [SmallCNN, CNN])
@pytest.mark.parametrize("size", [(28, 28), (8, 64), (33, 47), (128, 128)])
def test_any_size_gives_a_score_for_each_class(kind, size):
    assert kind(channels=3, classes=7, size=size)(torch.rand(2, 3, *size)).shape == (2, 7)


@pytest.mark.parametrize("side", [28, 32, 224])
def test_the_small_one_stays_small(side):
    network = SmallCNN(channels=3, classes=10, size=(side, side))
    assert sum(weight.numel() for weight in network.parameters()) < 250_000


@pytest.mark.parametrize("steepness", [-50.0, 0.0, 50.0])
def test_the_tone_curve_always_passes_a_gradient(steepness):
    curve, x = ToneCurve(1), torch.linspace(0, 1, 256).view(1, 1, 16, 16).requires_grad_()
    curve.steepness.data.fill_(steepness)
    curve(x).sum().backward()
    assert 0.099 < x.grad.min() <= x.grad.max() < 33
