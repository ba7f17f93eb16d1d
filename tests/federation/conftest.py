import copy
import itertools
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring.core.payloads import Payload
from sparring.federation.flower.transport import Sites, unpacked
from sparring.flower import client_app  # before Flower itself, which it makes quiet

# isort: split
from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity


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

    def __init__(self, app):
        self.heard = defaultdict(list)  # each site's payloads
        self.records = defaultdict(list)  # the content of its every reply
        self.is_down = lambda name, message: False
        self._app, self._contexts, self._replies = app, [], {}

    def to(self, configs):
        self._contexts = [Context(1, n, each, RecordDict(), {}) for n, each in enumerate(configs)]
        return self

    def get_node_ids(self):
        return range(len(self._contexts))

    def push_messages(self, messages):
        (message,) = copy.deepcopy(messages)
        context = self._contexts[message.metadata.dst_node_id]
        if self.is_down(name := context.node_config["name"], message):
            return [None]
        message.metadata.__dict__["_message_id"] = name
        self._replies[name] = reply = self._app(message, context)
        self.records[name].append(copy.deepcopy(reply.content))
        if "sparring" in reply.content:
            self.heard[name].append(unpacked(reply))
        elif failed := reply.content.get("sparring-failed"):
            self.heard[name].append(Payload({"failed": failed["reason"]}))
        return [name]

    def pull_messages(self, names):
        return map(self._replies.pop, names)


@pytest.fixture
def wire(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):  # which Flower sets as it starts an app
        monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr("sparring.federation.flower.transport._POLL", 0)
    return Wire(client_app())


@pytest.fixture
def sites(world, wire, tmp_path):
    """Real sites with so many of the world's images each, or with these settings."""

    def make(**wanted):
        configs, starts = [], itertools.count(0, 20)
        for name, own in wanted.items():
            config = {"name": name, "data": str(tmp_path / f"{name}.npz")}
            config |= own if isinstance(own, dict) else {"size": own}
            rows = slice(start := next(starts), start + config.pop("size", 0))
            np.savez(tmp_path / f"{name}.npz", x=world.data[0][rows], y=world.data[1][rows])
            configs.append(config)
        return Sites(wire.to(configs), len(configs))

    return make


@pytest.fixture
def train(world, monkeypatch):
    # Exporting a network of one's own takes seconds, and is tested elsewhere.
    monkeypatch.setattr("sparring.loading.saved.folder.to_onnx", lambda model: None)

    def run(model, eps=None, **options):
        test = tuple(each.flip(0) for each in world.data)  # so that none is held out
        usual = {"clients": world.clients, "test_data": test, "test_limit": 12, "workers": 1}
        usual |= {"rounds": 3, "effort": "quick", "recipe": "pgd" if eps else "natural"}
        return sparring.federate_train(model, world.data, eps, **usual | options)

    return run
