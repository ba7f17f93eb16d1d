import copy
import gc
import os
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings
from torch import nn

from sparring.cli import main
from sparring.data import Images, open_source
from sparring.loading import save_model
from tests import hardened_cnn, shortcuts
from tests.processes import Process

_UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=40, derandomize=True, database=None, **_UNTIMED)
settings.load_profile("quick")
gc.set_threshold(50_000)  # the libraries' millions of objects make each collection slow


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A marker's shortcut holds for the test's fixtures too, whatever their scope."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for shortcut in shortcuts.ALL:
            if item.get_closest_marker(shortcut.__name__):
                shortcut(monkeypatch)
        return (yield)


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
    return hardened_cnn.load()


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


@pytest.fixture(scope="session")
def saved_model(_hardened, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_model(_hardened, folder)
    return folder


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `sparring WORDS...` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        status = main(list(map(str, words)))
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run


@pytest.fixture
def start(tmp_path):
    """Starts `sparring WORDS...` as a process of its own, or as several ranks."""
    with ExitStack() as stack:
        yield lambda *words, ranks=1: stack.enter_context(
            Process("-m", "sparring", *words, folder=tmp_path, ranks=ranks)
        )


@pytest.fixture
def as_at_82bcc34():
    """Takes from a run folder the files that that release did not write."""

    def strip(folder):
        for name in (".sparring-*", "model-card.md", "samples-before.csv", "standalone.py"):
            for path in folder.glob(name):
                path.unlink()

    return strip


@pytest.fixture
def wait_for():
    def wait(condition, process):
        while not condition():
            assert process.returncode is None, process.errors()
            time.sleep(0.01)

    return wait
