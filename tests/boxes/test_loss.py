import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sparring import InputError
from sparring.boxes import cpu, kl_loss
from tests.boxes.problems import largest_error
from tests.without_gpu import in_a_new_process

pytestmark = pytest.mark.filterwarnings("error:The kernels")
both = pytest.mark.parametrize("fused", [True, False])


@both
def test_a_small_error_that_is_expected_gives_a_negative_loss(fused):
    given = torch.tensor([0.1]), torch.tensor([math.log(0.01)]), torch.zeros(1)
    assert kl_loss(*given, fused=fused).item() == pytest.approx(-1.8026, abs=1e-4)


@both
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("threshold", [1, 0.11])
def test_with_a_variance_of_1_it_is_smooth_l1(fused, reduction, threshold):
    edges, target = torch.randn(2, 4, 9).mT
    found = kl_loss(edges, 0 * edges, target, threshold=threshold, reduction=reduction, fused=fused)
    assert_close(found, F.smooth_l1_loss(edges, target, reduction=reduction, beta=threshold))


def test_gradcheck_passes_on_both_branches():
    edges = torch.tensor([-3, -0.4, 0.2, 1.7], dtype=torch.float64)
    given = [each.requires_grad_() for each in (edges, edges.cos(), 0 * edges, edges.abs())]
    assert torch.autograd.gradcheck(kl_loss, given)
    assert torch.autograd.gradgradcheck(kl_loss, given)


@given(st.integers(1, 300))
def test_the_cpu_kernels_match_the_reference(rows):
    assert largest_error(cpu.weighted_kl, rows) < 1e-5


@pytest.mark.parametrize("place", [0, 1, 2])
def test_any_input_alone_gets_its_gradient(place):
    given = list(torch.randn(3, 5, 4))
    learned = given[place].requires_grad_()
    assert_close(*(torch.autograd.grad(kl_loss(*given, fused=f), learned) for f in (True, False)))


def test_weights_and_their_normaliser():
    given, weight = torch.randn(3, 3, 4), torch.tensor([[2.0], [0], [-1]])
    total = (weight * kl_loss(*given, reduction="none")).sum()
    assert_close(kl_loss(*given, weight), total / 12)
    assert_close(kl_loss(*given, weight, normaliser=5), total / 5)
    assert_close(kl_loss(*given, weight > 0), kl_loss(*given[:, :1]))


@both
@pytest.mark.parametrize("rows", [0, 3])
def test_no_boxes_or_no_weight_give_0(fused, rows):
    edges = torch.ones(rows, 4, requires_grad=True)
    loss = kl_loss(edges, edges, edges.detach() * torch.nan, torch.zeros(rows, 1), fused=fused)
    assert loss == 0
    assert not torch.autograd.grad(loss, edges)[0].any()


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_extremes_stay_finite_and_nan_shows(fused, dtype):
    pairs = torch.cartesian_prod(
        torch.tensor([0, 6e4]), torch.tensor([-6e4, 0, 6e4])
    ).requires_grad_()
    loss = kl_loss(*pairs.to(dtype).T, torch.zeros(6), fused=fused)
    assert loss.isfinite()
    assert dtype == torch.float16 or torch.autograd.grad(loss, pairs)[0].isfinite().all()
    assert kl_loss(torch.ones(1), torch.tensor([torch.nan]), torch.ones(1), fused=fused).isnan()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": torch.ones(4)}, "must be alike"),
        ({"weight": torch.ones(4)}, "N x 1"),
        ({"weight": torch.ones(3, 1)}, "N x 1"),
        ({"weight": [1]}, "takes tensors"),
        ({"threshold": 0}, "above 0"),
        ({"reduction": "sum", "normaliser": 2}, "only for a mean"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        kl_loss(
            **dict.fromkeys(("prediction", "log_variance", "target"), torch.ones(4, 4)) | options
        )


def interpreted():
    from sparring.boxes import gpu

    return [largest_error(gpu.weighted_kl, rows) for rows in (1, 300)]


def compiled():
    from sparring.boxes import gpu
    from tests.boxes.problems import results
    from tests.without_gpu import compiling_for_sm_90

    sizes = {}
    gpu.forward, gpu.backward = compiling_for_sm_90([gpu.forward, gpu.backward], sizes)
    results(gpu.weighted_kl, 300)
    return sizes


def test_the_interpreter_matches_the_reference():
    assert max(in_a_new_process(interpreted, TRITON_INTERPRET="1")) < 1e-5


@pytest.mark.slow
def test_the_kernels_compile_for_sm_90(tmp_path):
    sizes = in_a_new_process(compiled, TRITON_CACHE_DIR=str(tmp_path))
    assert {name for name in sizes if sizes[name]} == {"forward", "backward"}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("rows", [1, 300, 100_000])
def test_a_gpu_matches_the_reference(rows):
    from sparring.boxes import gpu

    assert largest_error(gpu.weighted_kl, rows, "cuda") < 1e-4
