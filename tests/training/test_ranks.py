"""What training asks of the ranks. Run under torchrun, this file is the job of the last test."""

import os
import warnings
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import sparring
from sparring.core.errors import RunError
from sparring.parallel import ranks
from tests import processes, shortcuts


def test_two_ranks_on_one_gpu_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    monkeypatch.setattr(ranks.Ranks, "gather", lambda self, own: [own, "another", own])
    with pytest.raises(sparring.InputError, match="Ranks 0 and 2 would train on the same GPU"):
        ranks.Ranks(0, 3).group_for(torch.device("cuda", 0))


@pytest.mark.slow
def test_the_second_host_needs_no_folder_and_is_not_awaited_for_long(tmp_path):
    processes.run(__file__, folder=tmp_path, ranks=2)
    assert not any((tmp_path / "1").iterdir())


def job(rank):
    warnings.filterwarnings("error", ".*broadcast_buffers")
    Path(rank).mkdir()
    os.chdir(rank)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2), nn.BatchNorm1d(2))
    data = torch.rand(40, 1, 4, 4), torch.arange(40) % 2
    given = {"eps": 0.1, "steps": 2, "size": 4, "channels": 1, "out": "run", "resume": True}
    first, again = (sparring.train(network, data, **given, distributed=True) for _ in range(2))
    assert (again.checks, again.rows) == (first.checks, first.rows)

    ranks._IN_STEP = timedelta(seconds=3)
    torch.distributed.barrier()
    if rank == "0":
        with pytest.raises(RunError, match="fell silent"), ranks.joined(True) as both:
            both.total([1])
        torch.distributed.barrier()
    else:
        with ranks.joined(True):
            torch.distributed.barrier()  # silent until the first has given up


if __name__ == "__main__":
    shortcuts.take_all()
    torch.distributed.init_process_group("gloo", timeout=timedelta(minutes=1))
    job(os.environ["RANK"])
    torch.distributed.destroy_process_group()
