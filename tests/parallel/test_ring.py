"""Three real ranks, forked from a server that has imported torch."""

import multiprocessing
import os
import signal
import threading
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from sparring.core.errors import RunError
from sparring.core.payloads import Payload
from sparring.parallel.ranks import joined
from sparring.parallel.ring import Ring
from tests import processes  # noqa: F401 - which says what the server imports

FAULTS = {
    "none": lambda: None,
    "died": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "failed: ZeroDivisionError": lambda: 1 / 0,
    "has been silent": lambda: threading.Event().wait(),
}


def relay(rank, folder, system, fault):
    """Growing tensors go round, and each rank adds 1."""
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/s", 3), rank=rank, world_size=3)
    with joined(True) as ranks:
        with mock.patch("sys.platform", system):
            ring = Ring(ranks, 2, 3 if "silent" in fault else 600, "Rank {}".format)
        found = []
        try:
            with ring.running():
                for size in (1, 10, 100_000):
                    if rank == 0:
                        ring.send(Payload({}, {"x": torch.ones(size)}))
                    x = ring.receive().tensors["x"]
                    found.append(int(x.sum()))
                    if rank == 1:
                        FAULTS[fault]()
                    if rank:
                        ring.send(Payload({}, {"x": x + 1}))
        except (RunError, ZeroDivisionError) as error:
            found = error
        (folder / str(rank)).write_text(str(found))


@pytest.mark.slow
@pytest.mark.parametrize("system", ["linux", "another"])
@pytest.mark.parametrize("fault", FAULTS)
def test_payloads_go_round_and_a_faulty_rank_is_named_by_the_rest(fault, system, tmp_path):
    context = multiprocessing.get_context("forkserver")
    ranks = [
        context.Process(target=relay, args=(rank, tmp_path, system, fault), daemon=True)
        for rank in range(3)
    ]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join(300)
        assert each.exitcode is not None
    first, last = ((tmp_path / rank).read_text() for rank in "02")
    if fault == "none":
        assert (first, last) == ("[3, 30, 300000]", "[2, 20, 200000]")
    else:
        assert first == last
        assert first.startswith(f"Rank 1 {fault}")
