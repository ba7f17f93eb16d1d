from types import SimpleNamespace

import pytest
import torch

from tests.nets.capsules.problems import largest_error, problem, results
from tests.without_gpu import compiling_for_sm_90, in_a_new_process

CASES = [
    {"images": 2, "grid": (5, 4), "types": (1, 3), "stride": 2, "iterations": 1},
    {"images": 1, "grid": (3, 3), "types": (1, 17), "window": 2, "extras": True},
    {"images": 9, "grid": (1, 2), "types": (2, 5), "window": None, "iterations": 3, "extras": True},
]


def interpreted(cases):
    from sparring.nets.capsules import gpu

    return [largest_error(gpu.route, *problem(**case)) for case in cases]


def compiled(cases):
    from sparring.nets.capsules import gpu, gpu_kernels

    names, sizes = ("moments", "quadratic", "pull_back"), {}
    kernels = compiling_for_sm_90([getattr(gpu_kernels, name) for name in names], sizes)
    gpu.gpu_kernels = SimpleNamespace(**dict(zip(names, kernels, strict=True)))
    for case in cases:
        results(gpu.route, *problem(**case))
    return sizes


@pytest.mark.slow
def test_the_interpreter_matches_the_reference():
    longer = [CASES[1] | {"types": (1, 2), "iterations": count} for count in (4, 5)]
    errors = in_a_new_process(interpreted, [*CASES, *longer], TRITON_INTERPRET="1")
    assert [error < 2e-4 for error in errors] == [True] * 5


@pytest.mark.slow
def test_the_kernels_compile_for_sm_90(tmp_path):
    cases = [{"types": (16, 16)}, {"window": None, "images": 1}]  # Triton folds sizes of 1
    sizes = in_a_new_process(compiled, cases, TRITON_CACHE_DIR=str(tmp_path))
    assert {name for name in sizes if sizes[name]} == {"moments", "quadratic", "pull_back"}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("iterations", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("case", [*CASES, {"images": 64, "grid": (7, 7), "types": (16, 16)}])
def test_a_gpu_matches_the_reference(case, iterations):
    from sparring.nets.capsules import gpu

    assert largest_error(gpu.route, *problem(**case | {"iterations": iterations}), "cuda") < 2e-4
