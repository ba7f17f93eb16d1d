"""Trainings that the tests compare. Run under torchrun, it pipelines them and saves each rank's."""

import os
import time
from contextlib import suppress
from unittest import mock

import torch
from torch import nn

import sparring
from sparring.parallel import ring
from tests import shortcuts

_FROZEN = {"learning_rate": 1e-30, "checkpoint_every": 100}
JOBS = {
    # A drain after each step leaves no weight stale.
    "drained": {"checkpoint_every": 1},
    "frozen pgd": _FROZEN | {"accumulate": 2},
    "frozen trades": _FROZEN | {"recipe": "trades"},
    "frozen patch": _FROZEN | {"recipe": "patch", "area": 0.3},
    "full": {"checkpoint_every": 100, "stage_steps": [2.5, 1.25, 2, 1.25]},
    "seldom sent": {"checkpoint_every": 100, "sync_every": 3, "holdout_by": "site"},
    "usual": {"attack_steps": None},
    "warm": {"attack_steps": None, "checkpoint_every": 1, "resume": True},  # see `begin_alone`
    "stops early": {"patience": 1, "learning_rate": 1e-30, "steps": 100},
}


class Slow(nn.Identity):
    """On rank 2, each pass puts the clock forward."""

    lost = 0

    def forward(self, x):
        Slow.lost += 100 * (os.environ["RANK"] == "2")
        return x


def trained(name, out, *extra, **options):
    torch.manual_seed(0)
    norm = nn.Identity() if name.startswith("frozen") else nn.BatchNorm2d(3)
    network = nn.Sequential(
        *extra, nn.Conv2d(1, 3, 3), norm, nn.ReLU(), nn.Flatten(), nn.Linear(48, 2)
    )
    number = torch.arange(50)  # the last batch is short
    data = {"x": torch.rand(50, 1, 6, 6), "y": number % 2, "site": number // 5}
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
    facts = report.model_dump(include={"checks", "pipeline", "steps", "holdout"})
    return facts | {"weights": report.trained_model.network.state_dict()}


def with_rank_1_unseen(**options):
    """As on another host: rank 2 finds another process under its number."""
    slots, find = [], ring.neighbours_slots

    def found(ranks, *arguments):
        with mock.patch("os.getpid", os.getppid if ranks.rank == 1 else os.getpid):
            both = find(ranks, *arguments)
        slots.extend(map(len, both))
        return both

    with mock.patch.object(ring, "neighbours_slots", found):
        return outcome(trained("full", "other host", **JOBS["full"], **options)) | {"slots": slots}


if __name__ == "__main__":
    shortcuts.take_all()
    torch.distributed.init_process_group("gloo")
    if os.environ["RANK"] == "0":
        begin_alone("warm")
    shared = {"pipeline": True, "distributed": True}
    JOBS["warm"] |= {"stage_steps": [1, 1, 1, 0]}
    found = {name: outcome(trained(name, name, **shared | job)) for name, job in JOBS.items()}
    with mock.patch("time.perf_counter", side_effect=lambda: time.monotonic() + Slow.lost):
        found["slow"] = outcome(trained("slow", "slow", Slow(), **shared))
    found["other host"] = with_rank_1_unseen(**shared)
    torch.save(found, f"{os.environ['RANK']}.pt")
    torch.distributed.destroy_process_group()
