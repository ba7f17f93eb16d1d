"""Poses and saving."""

import pytest
import torch

from sparring.threats import Ball
from sparring.threats.poses import Pose, pose_grid
from sparring.threats.saving import through_jpeg, to_8_bits


def test_a_quarter_turn_is_anticlockwise():
    x = torch.rand(2, 3, 6, 6)
    torch.testing.assert_close(Pose(90, 0, 0).apply(x), x.rot90(1, (2, 3)))


def test_a_pose_keeps_its_shape_on_an_oblong_image():
    x = torch.zeros(1, 1, 9, 21)
    x[0, 0, 4, 13] = 1  # 3 right of the centre; the turn puts it 3 above
    assert Pose(90, 2, 1).apply(x)[0, 0, 2, 12] == pytest.approx(1, abs=1e-4)


def test_the_grid_reaches_its_corners_and_skips_the_unmoved_pose():
    poses = pose_grid(30, 2, 7, 3)
    assert len(set(poses)) == 7 * 3 * 3 - 1
    assert Pose(-30, 2, -2) in poses
    assert len(pose_grid(30, 0, 7, 3)) == 6


@pytest.mark.parametrize(
    "ball", [Ball("linf", 0.03), Ball("l2", 0.5), Ball("l1", 6), Ball("l0", 4)]
)
def test_rounding_to_8_bits_stays_in_the_ball(ball, clothes):
    x = clothes[0][:8]
    rounded = to_8_bits(ball, x, ball.sample(x, torch.arange(8), rim=True))
    assert ball.contains(x, rounded).all()
    assert (ball.distance(x, rounded) > ball.eps / 3).any()
    assert torch.equal(rounded, (rounded * 255).round() / 255)


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_jpeg_keeps_a_smooth_image_in_its_place(channels):
    x = torch.linspace(0.2, 0.6, 24) + torch.linspace(0, 0.3, channels).view(1, -1, 1, 1)
    x = x.expand(2, channels, 8, 24)
    torch.testing.assert_close(through_jpeg(x, 95), x, atol=0.02, rtol=0)
