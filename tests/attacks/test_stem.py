import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sparring.attacks.stem import with_quick_stem

sides = st.integers(7, 13)
kernels = st.integers(1, 7)


@given(st.integers(1, 4), sides, sides, kernels, kernels, st.integers(2, 5), st.integers(0, 3))
def test_the_gradient_is_the_librarys(channels, height, width, tall, wide, stride, padding):
    stem = nn.Conv2d(channels, 5, (tall, wide), stride, padding)
    x = torch.rand(2, channels, height, width, requires_grad=True)
    quick, plain = with_quick_stem(stem)(x), stem(x)
    assert "Stem" in quick.grad_fn.name()
    assert torch.equal(quick, plain)
    upstream = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, upstream) for each in (quick, plain)))


def test_other_convolutions_are_left_alone():
    x = torch.rand(1, 2, 9, 9, requires_grad=True)
    for odd in ({"stride": (2, 1)}, {"stride": 2, "dilation": 2}, {"stride": 2, "groups": 2}):
        assert "Stem" not in with_quick_stem(nn.Conv2d(2, 4, 3, **odd))(x).grad_fn.name()
