import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.training import replicas_job


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.slow)])
def ranks(request, tmp_path_factory):
    """What each of several real ranks ended with."""
    folder = tmp_path_factory.mktemp("ranks")
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={request.param}"]
    environment = {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, *launcher, replicas_job.__file__]
    subprocess.run(command, cwd=folder, env=os.environ | environment, check=True, timeout=300)
    return [torch.load(folder / f"{rank}.pt") for rank in range(request.param)]


def test_all_ranks_end_with_the_same_weights_and_statistics(ranks):
    assert list(ranks[0]) == list(replicas_job.JOBS)
    for other in ranks[1:]:
        assert_close(other, ranks[0], rtol=0, atol=0)


@pytest.mark.parametrize("job", ["pgd", "generator", "branching"])
def test_without_batchnorm_they_are_those_of_one_rank(job, ranks):
    assert_close(ranks[0][job], replicas_job.outcome(job), rtol=1e-4, atol=1e-5)
