"""A proof is about the trace, so the trace is the model, or the model is refused."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sparring.proofs.prover import Prover
from sparring.proofs.tracing import Unsupported

WEIGHT = torch.linspace(-1, 1, 16).view(2, 2, 2, 2)

SUPPORTED = {
    "arithmetic": lambda x: torch.add(2 - x, -x / 3, alpha=0.5) - x.mean((2, 3), keepdim=True),
    "same padding": lambda x: F.conv2d(x, WEIGHT, padding="same"),
    "pooling at the rim": lambda x: F.avg_pool2d(x, 3, 2, 1, True, False),
    "adaptive pooling": lambda x: F.adaptive_max_pool2d(F.adaptive_avg_pool2d(x, 6), 2),
    "filling": lambda x: F.pad(x, (1, 1), value=0.7),
    "chunks": lambda x: torch.stack(x.chunk(2, 3)[::-1], 1),
    "upsampling": lambda x: F.interpolate(x, scale_factor=2),
    "walls": lambda x: F.hardtanh(3 * x - 1, -0.5, 0.5).clamp(max=0.3),
    "in place": lambda x: x.sub_(0.5).mul_(2).relu_(),
    "a matrix product": lambda x: x @ torch.ones(8, 3),
    "constants like the image": lambda x: x - WEIGHT[0, :, :1, :1].type_as(x).to(x).expand_as(x),
}


def _through_a_view(x):
    x[:, 0].mul_(2)
    return x


REFUSED = {
    "'gelu'": F.gelu,
    "'mul' of two values": lambda x: x * x.sigmoid(),
    "depend on the values": lambda x: x if x.mean() > 0.2 else -x,
    "'gt'": lambda x: -x if len((x > 0.9).nonzero()) else x,
    "'nonzero'": lambda x: -x if len((x - 0.9).relu().nonzero()) else x,
    "unique": lambda x: -x if len(x.unique()) > 1 else x,
    "infinite filling": lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 3),
    "outside PyTorch": lambda x: x + torch.from_numpy(np.round(x.detach().numpy())),
    "mixes the images": lambda x: x - x.flip(0),
    "random numbers": lambda x: x + 0.01 * torch.randn(x.shape),
    "a write through a view": _through_a_view,
    "float16": lambda x: x.half().float(),
}


@pytest.fixture
def around(as_model, applying):
    def build(function, *ending):
        values = function(torch.rand(1, 2, 8, 8)).numel()
        layers = [applying(function), nn.Flatten(), nn.Dropout(), nn.Linear(values, 4), *ending]
        return as_model(nn.Sequential(*layers).eval())

    return build


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", SUPPORTED)
def test_the_traced_network_is_the_model(around, name):
    model, x = around(SUPPORTED[name]), torch.rand(5, 2, 8, 8)
    assert torch.allclose(Prover(model).scores(x).float(), model(x.clone()), atol=1e-5)


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_bounded_is_named(around, reason):
    with pytest.raises(Unsupported, match=reason):
        Prover(around(REFUSED[reason]))


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_a_final_softmax_is_left_off(around, ending):
    model, x = around(torch.relu, ending), torch.rand(5, 2, 8, 8)
    model = model.replaced(probabilities=isinstance(ending, nn.Softmax))
    prover = Prover(model)
    scores = prover.scores(x)
    assert torch.allclose(scores.float(), model.network[:-1](x), atol=1e-5)
    assert prover.agrees(scores, model(x)).all()
    assert not prover.agrees(scores, model(x.flip(1))).any()
