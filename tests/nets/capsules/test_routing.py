import pytest
import torch
from torch.testing import assert_close

from sparring.nets.capsules import cpu, reference, routing
from sparring.nets.capsules.problem import Learned
from tests.nets.capsules.problems import problem


@pytest.fixture(autouse=True)
def _first_use():
    routing.KERNELS.checked.clear()
    yield
    routing.KERNELS.checked.clear()


def wrong_gradient(learned, wiring):
    weight = 2 * learned.weight - learned.weight.detach()
    return reference.route(learned._replace(weight=weight), wiring)


def crashing(learned, wiring):
    raise OSError("no compiler")


@pytest.mark.parametrize(
    ("kernels", "reason"), [(wrong_gradient, "results differ"), (crashing, "no compiler")]
)
def test_bad_kernels_fall_back_with_a_warning(kernels, reason, monkeypatch):
    monkeypatch.setattr(cpu, "route", kernels)
    with pytest.warns(RuntimeWarning, match=reason):
        assert_close(routing.route(*problem()), reference.route(*problem()), atol=0, rtol=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_kernels_are_the_default_in_any_mode(mode):
    given = problem()
    with mode():
        routed = routing.route(*given)
    assert_close(routed, cpu.route(*given), atol=0, rtol=0)


@pytest.mark.filterwarnings("error")
def test_the_first_use_may_lie_inside_a_checkpoint():
    learned, wiring = problem()

    def logit(pose):
        return routing.route(learned._replace(pose=pose), wiring).logit.sum()

    pose = learned.pose.requires_grad_()
    torch.utils.checkpoint.checkpoint(logit, pose, use_reentrant=False).backward()
    assert_close(pose.grad, torch.autograd.grad(logit(pose), pose)[0])


def test_float64_keeps_its_precision():
    learned, wiring = problem(images=1, grid=(3, 3), types=(1, 2))
    tensors = [each.double().requires_grad_() for each in learned if each is not None]

    def routed(*given):
        return routing.route(Learned(*given[:3], None, *given[3:]), wiring)

    assert torch.autograd.gradcheck(routed, tensors, fast_mode=True)
