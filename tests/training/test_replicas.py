import pytest
import torch
from torch.testing import assert_close

from tests import processes
from tests.training import replicas_job


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.slow)])
def ranks(request, tmp_path_factory):
    """What each of several real ranks ended with."""
    folder = tmp_path_factory.mktemp("ranks")
    processes.run(replicas_job.__file__, folder=folder, ranks=request.param)
    return [torch.load(folder / f"{rank}.pt") for rank in range(request.param)]


def test_all_ranks_end_with_the_same_weights_and_statistics(ranks):
    assert list(ranks[0]) == [*replicas_job.JOBS, "warm start"]
    for other in ranks[1:]:
        assert_close(other, ranks[0], rtol=0, atol=0)


@pytest.mark.parametrize("job", ["pgd", "generator", "branching"])
def test_without_batchnorm_they_are_those_of_one_rank(job, ranks):
    assert_close(ranks[0][job], replicas_job.outcome(job), rtol=1e-4, atol=1e-5)


def test_every_rank_keeps_the_perturbations_of_one_rank(ranks):
    (levels, losses), alone = ranks[-1]["warm start"], replicas_job.warm_start()
    assert levels.flatten(1).any(1).all()
    assert_close(levels, alone[0], rtol=0, atol=1)
    assert_close(losses, alone[1], rtol=1e-5, atol=0)
