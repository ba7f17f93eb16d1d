import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from sparring import InputError
from sparring.threats import Ball

SIZES = {"linf": (0.0, 0.01, 0.4), "l2": (0.0, 0.05, 3.0), "l1": (0.0, 0.3, 9.0), "l0": (0, 1, 7)}
balls = st.sampled_from([Ball(norm, eps) for norm, sizes in SIZES.items() for eps in sizes])


def images(seed, shape=(4, 3, 5, 4)):
    """With many values on the walls of the box, as real images have."""
    generator = torch.Generator().manual_seed(seed)
    x = (1.6 * torch.rand(shape, generator=generator) - 0.3).clamp(0, 1)
    return x, torch.randn(shape, generator=generator)


@given(balls, st.integers(0, 999), st.sampled_from([1e-3, 0.3, 50.0]))
def test_a_projection_is_inside_and_stays_put(ball, seed, reach):
    x, noise = images(seed)
    point = ball.project(x, x + reach * noise)
    assert ball.contains(x, point).all()
    torch.testing.assert_close(ball.project(x, point), point, atol=1e-4, rtol=0)


@given(balls, st.integers(0, 999), st.booleans())
def test_a_sample_is_inside_and_ignores_its_neighbours(ball, seed, rim):
    x, keys = images(seed)[0], torch.arange(4) + seed
    point = ball.sample(x, keys, rim=rim)
    assert ball.contains(x, point).all()
    torch.testing.assert_close(ball.sample(x[2:3], keys[2:3], rim=rim), point[2:3])


@pytest.mark.parametrize(("norm", "order"), [("l2", 2), ("l1", 1)])
@pytest.mark.parametrize("seed", range(3))
def test_a_projection_is_as_near_as_a_solver_gets(norm, order, seed):
    x, noise = images(seed, (1, 1, 3, 3))
    room = ((noise > 0).float() - x).abs().flatten().double().numpy()
    wanted = noise.abs().flatten().double().numpy()
    solved = optimize.minimize(
        lambda size: ((size - wanted) ** 2).sum(),
        np.zeros(9),
        bounds=[(0, most) for most in room],
        constraints={"type": "ineq", "fun": lambda size: 0.8**order - (size**order).sum()},
    )
    ours = (Ball(norm, 0.8).project(x, x + noise) - x - noise).square().sum().item()
    assert ours == pytest.approx(solved.fun, rel=1e-3)


@pytest.mark.parametrize("scale", [1e-30, 1e-20, 1.0, 1e3, 1e30])
def test_an_l2_step_has_its_length_at_any_gradient(scale):
    x = torch.full((2, 1, 4, 4), 0.5)
    moved = Ball("l2", 1).step(x, scale * torch.randn_like(x), 0.1)
    assert (moved - x).flatten(1).norm(dim=1).tolist() == pytest.approx([0.1, 0.1], rel=1e-4)


@pytest.mark.parametrize("norm", SIZES)
def test_a_zero_gradient_moves_nothing(norm):
    x = images(0)[0]
    assert torch.equal(Ball(norm, 1).step(x, torch.zeros_like(x), 0.1), x)


def test_contains_refuses_what_is_just_outside():
    x = torch.full((4, 3, 2, 2), 0.95)
    point = x.clone()
    point[:, 0, 0, 0] = torch.tensor([0.85, 0.8499, 1.001, float("nan")])
    assert Ball("linf", 0.1).contains(x, point).tolist() == [True, False, False, False]


def test_l0_counts_pixels_whatever_their_channels():
    x = torch.zeros(1, 3, 2, 2)
    point = x.clone()
    point[0, :, 0, 0] = point[0, 1, 1, 1] = 1
    assert Ball("l0", 2).distance(x, point).item() == 2


@pytest.mark.parametrize(
    ("norm", "eps", "words"),
    [
        ("linf", 8, "8/255"),
        ("l0", 1.5, "whole"),
        ("l2", -1, "0 or more"),
        ("l3", 1, "Choose"),
        ("linf", "8/255", "is a str"),
        ("linf", np.array([0.1, 0.2]), "Give a number"),
    ],
)
def test_a_meaningless_ball_is_refused(norm, eps, words):
    with pytest.raises(InputError, match=words):
        Ball(norm, eps)
