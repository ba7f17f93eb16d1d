import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import sparring
from sparring.core.payloads import Payload
from sparring.federation.flower.site import answer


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


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A MODEL for the world's images that a real site can rebuild."""
    folder, data = tmp_path_factory.mktemp("tiny"), (torch.zeros(8, 1, 4, 4), torch.arange(8) % 2)
    options = {"recipe": "natural", "rounds": 1, "clients": "iid:1", "test_share": 0.5}
    sparring.federate_train("cnn-small", data, **options, out=folder, workers=1)
    return folder


class Wire:
    """Stands for Flower's grid. Real sites answer in this process, and it keeps what they say."""

    def __init__(self):
        self.heard, self._configs, self._replies = defaultdict(list), [], {}

    def to(self, configs):
        self._configs = configs
        return self

    def get_node_ids(self):
        return range(len(self._configs))

    def push_messages(self, messages):
        ((request, node),) = messages
        reply = answer(self._configs[node], Payload.from_bytes(request.to_bytes()))
        self.heard[self._configs[node]["name"]].append(reply)
        name = f"to {node}"
        self._replies[name] = SimpleNamespace(
            payload=Payload.from_bytes(reply.to_bytes()),
            has_error=lambda: False,
            metadata=SimpleNamespace(reply_to_message_id=name),
        )
        return [name]

    def pull_messages(self, names):
        return map(self._replies.pop, names)


@pytest.fixture
def wire(monkeypatch):
    app = SimpleNamespace(Message=lambda content, node, *_, **__: (content, node))
    monkeypatch.setitem(sys.modules, "flwr.app", app)
    monkeypatch.setattr("sparring.federation.flower.transport.packed", lambda payload: payload)
    monkeypatch.setattr(
        "sparring.federation.flower.transport.unpacked", lambda message: message.payload
    )
    monkeypatch.setattr("sparring.federation.flower.transport._POLL", 0)
    return Wire()
