import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sparring.core.model import Model
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.nets.cnn import ToneCurve
from sparring.tasks.classification import Classification

SHAPE, CLASSES = (2, 8, 8), 4


class Residual(nn.Module):
    def __init__(self, body, skip=None):
        super().__init__()
        self.body, self.skip = body, skip or nn.Identity()

    def forward(self, x):
        out = self.body(x)
        out += self.skip(x)
        return F.relu(out, inplace=True)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def _norm(channels):
    norm = nn.BatchNorm2d(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean):  # gains of both signs
        tensor.data.normal_()
    norm.running_var.uniform_(0.2, 2)
    return norm


def _conv(before, after, size=3, **more):
    return nn.Conv2d(before, after, size, **{"padding": size // 2} | more)


# Between them they use each kind of layer, and each way in which a row's window can grow.
BODIES = {
    "dense": lambda: [nn.Flatten(), nn.Linear(128, 12), nn.ReLU(), nn.Linear(12, 12), nn.ReLU()],
    "strided": lambda: [
        *(_conv(2, 4, 4, stride=2, padding=1), nn.ReLU()),
        *(_conv(4, 4, stride=2), nn.ReLU(), _conv(4, 3, 1), nn.ReLU()),
    ],
    "dilated": lambda: [
        *(nn.Conv2d(2, 4, (2, 3), padding=(2, 0), dilation=(2, 1)), nn.LeakyReLU(0.2)),
        *(_conv(4, 4, groups=2, stride=(1, 2)), nn.ReLU6(), nn.AvgPool2d(2), nn.ReLU()),
    ],
    "max-pooled": lambda: [
        *(_conv(2, 3), nn.ReLU(), nn.MaxPool2d(2), _conv(3, 3, 1)),
        *(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.ReLU()),
    ],
    "residual": lambda: [
        *(_conv(2, 3, 1), _norm(3), nn.ReLU()),
        Residual(nn.Sequential(_conv(3, 3), _norm(3), nn.ReLU(), _conv(3, 3, 1))),
        Residual(_conv(3, 4, stride=2), _conv(3, 4, 1, stride=2)),
        nn.AdaptiveAvgPool2d(1),
    ],
    "curved": lambda: [_conv(2, 3, stride=2), nn.Tanh(), _conv(3, 3, stride=2), nn.Sigmoid()],
    "toned": lambda: [ToneCurve(2), _conv(2, 3, stride=2), nn.ReLU(), _conv(3, 2), nn.ReLU()],
    "rearranged": lambda: [
        Apply(lambda x: F.pad((x - 0.4) / 0.3, (1, 0, 0, 1), mode="reflect")),
        *(_conv(2, 2, stride=2), Apply(lambda x: torch.cat([x.relu(), 1 - x.flip(3)], 1))),
        Apply(lambda x: x[:, 1:].permute(0, 2, 3, 1).clamp(-0.2, 0.9).mean(1)),
    ],
}


def as_model(network, shape=SHAPE, classes=CLASSES):
    preprocessing = Preprocessing(shape[0], shape[1:])
    traits = {"preprocessing": preprocessing, "classes": Classes.numbered(classes)}
    return Model(network, name="net", task=Classification, **traits)


def random_model(body, seed=0):
    torch.manual_seed(seed)
    network = nn.Sequential(*BODIES[body](), nn.Flatten()).eval()
    network.append(nn.Linear(network(torch.zeros(1, *SHAPE)).shape[1], CLASSES))
    for weight in network.parameters():
        weight.data *= 2 if weight.ndim > 1 else 1  # so that the image matters beside the biases
    return as_model(network).eval().requires_grad_(False)


@pytest.fixture(params=BODIES, scope="session")
def body(request):
    return request.param


@pytest.fixture(name="random_model", scope="session")
def _random_model():
    return random_model


@pytest.fixture(name="as_model", scope="session")
def _as_model():
    return as_model


@pytest.fixture(scope="session")
def applying():
    return Apply


@pytest.fixture
def all_attacked(monkeypatch):
    """Every proved image is attacked all the same."""
    monkeypatch.setattr("sparring.search.proving.SPOT_CHECKS", 1.0)
