import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from sparring import InputError
from sparring.core import randomness
from sparring.threats import Patch, outlines, physical


def keys(count, seed=0):
    return randomness.derive(torch.arange(count), seed)


def disc(area, size):
    return outlines.scaled(outlines.disc()[None], area * math.prod(size))[0]


def coverage(threat, placement):
    x = torch.zeros(len(placement.keys), 1, *threat.size)
    return threat.apply(x, torch.ones(1, *threat.mask.shape), placement)[:, 0]


def plainly(x, pixels, mask, matrix, centre):
    """One image, a pixel at a time, with no window."""
    result, back = x.numpy().copy(), np.linalg.inv(matrix.double().numpy())
    pixels, mask = pixels.numpy(), mask.numpy()
    for row, column in np.ndindex(*x.shape[1:]):
        u, v, depth = back @ [column + 0.5 - float(centre[0]), row + 0.5 - float(centre[1]), 1]
        u, v = u / depth + mask.shape[1] / 2 - 0.5, v / depth + mask.shape[0] / 2 - 0.5
        for i in (math.floor(v), math.floor(v) + 1):
            for j in (math.floor(u), math.floor(u) + 1):
                if depth > 0 and 0 <= i < mask.shape[0] and 0 <= j < mask.shape[1]:
                    share = (1 - abs(v - i)) * (1 - abs(u - j)) * mask[i, j]
                    result[:, row, column] += share * (pixels[:, i, j] - x.numpy()[:, row, column])
    return torch.from_numpy(result)


@pytest.mark.parametrize("size", [(24, 24), (18, 48), (48, 18)])
def test_placement_equals_a_plain_loop(size):
    threat = Patch(torch.rand(5, 7), size, 0.04, rotate=180, scale=0.3, tilt=60)
    x, pixels = torch.rand(4, 3, *size), torch.rand(3, 5, 7)
    placement = threat.sample(keys(4))
    poses = zip(x, placement.matrix, placement.centre, strict=True)
    expected = [plainly(image, pixels, threat.mask, *pose) for image, *pose in poses]
    torch.testing.assert_close(threat.apply(x, pixels, placement), torch.stack(expected))


def test_an_upright_patch_in_a_corner_is_pasted_exactly():
    threat = Patch(torch.ones(2, 4), (8, 16), 1 / 16, rotate=0)
    x, pixels = torch.rand(2, 3, 8, 16), torch.rand(3, 2, 4)
    expected = x.clone()
    expected[0, :, :2, -4:] = expected[1, :, -2:, :4] = pixels
    placement = threat.sample(keys(2), torch.tensor([[1.0, 0.0], [0.0, 1.0]]))
    torch.testing.assert_close(threat.apply(x, pixels, placement), expected)


def test_a_positive_angle_is_anticlockwise():
    threat = Patch(torch.ones(1, 20), (40, 40), 20 / 1600, rotate=45)
    placement = threat.sample(keys(20), torch.full((20, 2), 0.5))
    seen = coverage(threat, placement)
    rises = seen[:, :20, 20:].sum((1, 2)) > seen[:, 20:, 20:].sum((1, 2))
    assert torch.equal(rises, placement.degrees > 0)


@given(
    size=st.tuples(st.integers(30, 90), st.integers(30, 90)),
    area=st.floats(0.02, 0.3),
    rotate=st.floats(0, 180),
    region=st.sampled_from([(0, 0, 1, 1), (0, 0.5, 1, 1), (0.2, 0.1, 0.9, 0.8)]),
    is_disc=st.booleans(),
)
def test_it_covers_its_area_and_nothing_outside_the_region(size, area, rotate, region, is_disc):
    mask = disc(area, size) if is_disc else outlines.rectangle(3, 2, area * math.prod(size))
    try:
        threat = Patch(mask, size, area, rotate, region=region)
    except InputError:
        assume(False)
    seen = coverage(threat, threat.sample(keys(16)))
    assert seen.mean((1, 2)).tolist() == pytest.approx([area] * 16, rel=0.04)
    left, top, right, bottom = (share * size[1 - i % 2] for i, share in enumerate(region))
    seen[:, math.floor(top) : math.ceil(bottom), math.floor(left) : math.ceil(right)] = 0
    assert not seen.any()


def test_tilt_only_shrinks_it_and_scale_has_its_range():
    size = (64, 64)
    tilted = Patch(disc(0.1, size), size, 0.1, tilt=60)
    areas = coverage(tilted, tilted.sample(keys(200))).mean((1, 2)) / 0.1
    assert (areas.min(), areas.max()) == pytest.approx((0.5, 1), abs=0.03)
    scaled = Patch(disc(0.1, size), size, 0.1, scale=0.5)
    sides = (coverage(scaled, scaled.sample(keys(200))).mean((1, 2)) / 0.1).sqrt()
    assert (sides.min(), sides.max()) == pytest.approx((0.5, 1.5), abs=0.03)


def test_it_reaches_every_edge():
    threat = Patch(disc(0.1, (32, 64)), (32, 64), 0.1)
    seen = coverage(threat, threat.sample(keys(500))).amax(0)
    assert min(edge.max() for edge in (seen[1], seen[-2], seen[:, 1], seen[:, -2])) > 0.5


@pytest.mark.parametrize("is_physical", [False, True])
def test_a_row_does_not_depend_on_its_batch_and_stays_in_range(is_physical):
    threat = Patch(disc(0.1, (32, 32)), (32, 32), 0.1, tilt=30, physical=is_physical)
    x, pixels = torch.rand(6, 3, 32, 32).round(), torch.rand(3, *threat.mask.shape).round()
    whole = threat.apply(x, pixels, threat.sample(keys(6)))
    torch.testing.assert_close(
        threat.apply(x[4:5], pixels, threat.sample(keys(6)[4:5])), whole[4:5]
    )
    assert 0 <= whole.min() <= whole.max() <= 1
    assert (whole == x).float().mean() > 0.7


def test_the_gradient_is_the_slope_and_hidden_pixels_have_none():
    threat = Patch(disc(0.2, (24, 24)), (24, 24), 0.2, tilt=40)
    x, weights = torch.rand(2, 3, 3, 24, 24)
    pixels, move = torch.rand(2, 3, *threat.mask.shape) / 2
    placement = threat.sample(keys(3))

    def value(pixels):
        return (threat.apply(x, pixels, placement) * weights).sum()

    gradient = torch.func.grad(value)(pixels)
    rise = float(value(pixels + move) - value(pixels))
    assert float((gradient * move).sum()) == pytest.approx(rise, rel=1e-3)
    assert (threat.mask == 0).any()
    assert not gradient[:, threat.mask == 0].any()


def test_the_largest_area_that_a_refusal_names_does_fit():
    square = torch.ones(20, 20)
    with pytest.raises(InputError, match=r"up to 0\.5,|up to 0\.499,"):  # on its corner
        Patch(square, (40, 40), 0.6, rotate=45)
    Patch(square, (40, 40), 0.499, rotate=45)
    Patch(square, (40, 40), 1, rotate=0)


def test_printable_colours_are_the_inks_at_the_corners():
    levels = torch.tensor([[1.0, 1, 1], [0, 1, 1], [1, 1, 0], [0, 0, 0]]).T[:, None]
    colours = (physical.printable(levels)[:, 0].T * 255).round().tolist()
    assert colours == [[255, 255, 255], [0, 174, 239], [255, 242, 0], [35, 31, 32]]


def test_the_camera_varies_the_light_and_adds_noise():
    layers = torch.cat([torch.full((50, 3, 12, 12), 0.5), torch.ones(50, 1, 12, 12)], 1)
    seen = physical.photographed(layers, keys(50))[:, :3, 3:-3, 3:-3]
    assert 0.03 < seen.mean((1, 2, 3)).std() < 0.15
    assert 0.01 < seen.diff().std() < 0.05
