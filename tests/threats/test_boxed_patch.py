import pytest
import torch

from sparring.core.preprocessing import Preprocessing
from sparring.threats import Patch, outlines
from sparring.threats.boxed_patch import BoxedPatch

KEYS = torch.arange(8)
SHAPE = outlines.rectangle(1, 1, 400), (64, 96), 0.2
LABELS = torch.tensor(
    [[4.0, 4, 24, 24, 3, 0], [40, 0, 90, 60, 3, 0], [0, 40, 30, 60, 3, 1], [0, 0, 0, 0, -1, 0]]
).repeat(8, 1, 1)


def laid(threat, x, pixels):
    threat = threat.over(x, LABELS)
    return threat.apply(x, pixels, threat.sample(KEYS))


def test_each_object_gets_its_share_and_nothing_else_changes():
    covered = laid(BoxedPatch(*SHAPE), torch.zeros(8, 1, 64, 96), torch.ones(1, 20, 20))
    small, large = covered[..., 4:24, 4:24], covered[..., :60, 40:90]
    for own in (small, large):
        assert own.mean((1, 2, 3)).tolist() == pytest.approx([0.2] * 8, rel=0.03)
    assert float(covered.sum()) == pytest.approx(float(small.sum() + large.sum()))


def test_a_small_object_shows_fine_stripes_as_grey():
    stripes = (torch.arange(80) % 2).float().expand(1, 80, 80)
    threat = BoxedPatch(torch.ones(80, 80), *SHAPE[1:])
    small = laid(threat, torch.full((8, 1, 64, 96), 0.5), stripes)[..., 4:24, 4:24]
    assert (small - 0.5).abs().max() < 0.07


@pytest.mark.parametrize("pose", [{}, {"tilt": 40, "scale": 0.1}, {"region": (0.25, 0, 1, 1)}])
def test_with_no_padding_it_lies_as_a_plain_patch_does(pose):
    x, pixels = torch.rand(8, 3, 64, 96), torch.rand(3, 20, 20, requires_grad=True)
    boxed = BoxedPatch(*SHAPE, **pose, padded=Preprocessing(3, (64, 96), fit="letterbox"))
    images = [laid(each, x, pixels) for each in (boxed, Patch(*SHAPE, **pose))]
    torch.testing.assert_close(*images, atol=1e-4, rtol=0)
    slopes = [torch.autograd.grad((each * x).sum(), pixels)[0] for each in images]
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=1e-3)
