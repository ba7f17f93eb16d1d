import dataclasses
import math

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sparring.nets.capsules import cpu, cpu_kernels, reference
from sparring.nets.capsules.lanes import exp, lanes_at, put, sum_of_logs
from tests.nets.capsules.problems import largest_error, problem, results


@pytest.mark.parametrize("iterations", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(
    "shape",
    [
        {"types": (8, 16), "grid": (8, 7), "stride": 2},
        {"types": (3, 35), "extras": True},
        {"types": (5, 5), "window": None, "extras": True},
    ],
)
def test_outputs_and_gradients_match_the_reference(shape, iterations):
    assert largest_error(cpu.route, *problem(iterations=iterations, **shape)) < 2e-4


@given(
    images=st.integers(1, 5),
    grid=st.tuples(st.integers(3, 7), st.integers(3, 7)),
    types=st.tuples(st.integers(1, 5), st.integers(1, 40)),
    window=st.sampled_from([None, 2, 3]),
    stride=st.integers(1, 4),
    iterations=st.integers(1, 3),
    extras=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_shape_matches(**shape):
    assert largest_error(cpu.route, *problem(**shape)) < 2e-4


def test_its_assignments_sum_to_one_for_each_covered_child(monkeypatch):
    learned, wiring = problem(images=1, grid=(6, 6), stride=2, types=(2, 19), iterations=3)
    traces, forward = [], cpu_kernels.forward
    monkeypatch.setattr(cpu_kernels, "forward", lambda *a: traces.append(a[2]) or forward(*a))
    cpu.route(learned, wiring)
    for assignments in traces[0].assignments[0]:
        totals = np.bincount(wiring.children.flatten(), assignments.sum((1, 3)).ravel())
        assert_close(totals[totals != 0], np.ones(50), atol=1e-5, rtol=0)


@pytest.mark.parametrize("route", [cpu.route, reference.route])
@pytest.mark.parametrize("iterations", [1, 2, 5])
@pytest.mark.parametrize("case", ["identical votes", "no activation", "one child", "huge"])
def test_degenerate_layers_stay_finite(case, iterations, route):
    shape = {"window": 1, "types": (1, 3)} if case == "one child" else {}
    learned, wiring = problem(iterations=iterations, **shape)
    changes = {
        "identical votes": {"pose": learned.pose * 0 + 1, "weight": learned.weight * 0 + 1},
        "no activation": {"activation": learned.activation * 0},
        "huge": {"pose": learned.pose * 1e4, "beta_a": learned.beta_a * 1e4},
    }
    learned = learned._replace(**changes.get(case, {}))
    found = results(route, learned, dataclasses.replace(wiring, floor=1e-4))
    assert all(each.isfinite().all() for each in found)


def test_votes_far_from_zero_do_not_cancel():
    learned, wiring = problem(extras=True)
    assert largest_error(cpu.route, learned._replace(bias=learned.bias + 300), wiring) < 5e-3


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_value_that_is_not_finite_spoils_its_own_image_alone(bad):
    learned, wiring = problem()
    learned.pose[0, 0, 0, 0] = bad
    logit = cpu.route(learned, wiring).logit
    assert logit[0, 0].isnan().all()
    assert logit[1].isfinite().all()


def test_threads_change_nothing_but_rounding():
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(results(cpu.route, *problem(images=7, extras=True)))
    finally:
        torch.set_num_threads(before)
    assert_close(*found, atol=1e-4, rtol=1e-4)


def test_frozen_weights_leave_the_images_gradient_as_it_is():
    learned, wiring = problem(extras=True)
    found = []
    for trained in ([learned.pose], learned):
        for each in trained:
            each.requires_grad_()
        found += torch.autograd.grad(cpu.route(learned, wiring).logit.sum(), learned.pose)
    assert_close(*found, atol=0, rtol=0)


def test_exp_and_log_are_right_to_float32():
    @numba.njit
    def apply(x, y):
        for row in range(len(x)):
            put(x, (row,), exp(lanes_at(x, (row,))))
            put(y, (row,), sum_of_logs(lanes_at(y, (row,))))

    x = np.linspace(-39.9, 87, 1600, dtype=np.float32).reshape(-1, 16)
    y = np.geomspace(1e-30, 1e30, 1600, dtype=np.float32).reshape(-1, 16)
    expected = np.exp(x), np.log(y)
    apply(x, y)
    assert_close((x, y), expected, rtol=5e-7, atol=1e-30)
