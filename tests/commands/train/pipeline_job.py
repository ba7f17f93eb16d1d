"""Trainings that the tests compare. Run under torchrun, it pipelines them and saves each rank's."""

import os
import time
from contextlib import suppress

import torch
from torch import nn

import sparring
from tests import shortcuts

_FROZEN = {"learning_rate": 1e-30, "checkpoint_every": 100}
JOBS = {
    # A drain after each step leaves no weight stale.
    "drained": {"checkpoint_every": 1},
    "frozen pgd": _FROZEN | {"accumulate": 2},
    "frozen trades": _FROZEN | {"recipe": "trades"},
    "frozen patch": _FROZEN | {"recipe": "patch", "area": 0.3},
    "full": {"checkpoint_every": 100},
    "seldom sent": {"checkpoint_every": 100, "sync_every": 3},
    "usual": {"attack_steps": None},
    "warm": {"attack_steps": None, "checkpoint_every": 1, "resume": True},  # see `begin_alone`
    "stops early": {"patience": 1, "learning_rate": 1e-30, "steps": 100},
}


class Slow(nn.Identity):
    def forward(self, x):
        time.sleep(0.02 * (os.environ.get("RANK") == "2"))
        return x


def trained(name, out, *extra, **options):
    torch.manual_seed(0)
    norm = nn.Identity() if name.startswith("frozen") else nn.BatchNorm2d(3)
    network = nn.Sequential(
        *extra, nn.Conv2d(1, 3, 3), norm, nn.ReLU(), nn.Flatten(), nn.Linear(48, 2)
    )
    data = torch.rand(50, 1, 6, 6), torch.arange(50) % 2  # the last batch is short
    usual = {"eps": 0.1, "steps": 9, "batch_size": 12, "attack_steps": 7, "test_limit": 1}
    usual |= {"size": 6, "channels": 1, "no_images": True, "out": out}
    return sparring.train(network, data, **usual | options)


def begin_alone(name):
    """With no pipeline, so that it has a warm start, as far as step 3."""

    def progress(title, done, total):
        if (title, done) == ("Training", 4):
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        trained(name, name, **JOBS[name], progress=progress)


def outcome(report):
    facts = report.model_dump(include={"checks", "pipeline", "steps"})
    return facts | {"weights": report.trained_model.network.state_dict()}


if __name__ == "__main__":
    shortcuts.take_all()
    torch.distributed.init_process_group("gloo")
    if os.environ["RANK"] == "0":
        begin_alone("warm")
    shared = {"pipeline": True, "distributed": True}
    found = {name: outcome(trained(name, name, **shared | job)) for name, job in JOBS.items()}
    found["slow"] = outcome(trained("slow", "slow", Slow(), steps=16, **shared))
    torch.save(found, f"{os.environ['RANK']}.pt")
    torch.distributed.destroy_process_group()
