import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sparring.core.errors import InputError
from sparring.data import open_source

Y = [0, 2, 1, 1, 0, 2]


@pytest.mark.parametrize(
    "store",
    [
        lambda x: x,
        lambda x: x.transpose(0, 2, 3, 1),
        lambda x: x.astype(np.int64),
        lambda x: x / 255,
        lambda x: (x / 255).astype(">f4").transpose(0, 2, 3, 1),
        lambda x: torch.tensor(x),
        lambda x: (torch.tensor(x) / 255).requires_grad_(),
    ],
)
def test_layout_and_type_change_neither_pixels_nor_digests(load, x, store):
    batch = load((store(x), Y))
    assert torch.equal(batch.x, torch.tensor(x).float() / 255)
    assert batch.digests == load(x).digests
    assert len(set(batch.digests)) == 6


@given(st.sampled_from([1, 3]), st.integers(4, 64), st.integers(4, 64), st.booleans())
def test_the_channel_axis_is_found_at_any_size(channels, height, width, last):
    shape = (2, height, width, channels) if last else (2, channels, height, width)
    assert open_source(np.zeros(shape, np.uint8)).shape == (channels, height, width)


@pytest.mark.parametrize("shape", [(1, 16, 16), (1, 16, 16, 1), (1, 256)])
def test_every_level_becomes_exactly_itself_over_255(load, shape):
    batch = load(np.arange(256, dtype=np.uint8).reshape(shape))
    assert torch.equal(batch.x, torch.arange(256).float().view(1, 1, 16, 16) / 255)
    assert batch.y is None


@pytest.mark.parametrize(
    "y",
    [
        np.array(Y, np.uint8),
        np.array(Y, float)[:, None],
        np.eye(3)[Y],
        np.eye(3)[Y] * 0.9 + 0.1 / 3,
        torch.tensor(Y),
        [str(label) for label in Y],
        np.array(["ant", "cow", "Bee", "bee", "ant", "cow"], object),
    ],
)
def test_labels_in_any_form(load, x, y):
    labels = load((x, y), ["ant", "bee", "cow"]).y
    assert labels.tolist() == Y
    assert labels.dtype == torch.int64


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y[:5], "6 images but 5 labels"),
        ([0, 1, 2, 3, 4, -1], "the label -1"),
        ([0, 1, 2, 3, 4, 0.5], "the label 0.5"),
        ([0, 1, 2, 3, 4, np.nan], "the label nan"),
        (np.ones((6, 3)), "Multi-label"),
        ([[0], [0, 1]], "do not form an array"),
    ],
)
def test_bad_labels_are_refused(x, y, message):
    with pytest.raises(InputError, match=message):
        open_source((x, y))


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [
        (-2.118, 2.64, "from -2.118 to 2.64, so they look already normalised"),
        (-1.0, 1.0, "already normalised"),
        (0.0, 255.0, "Divide by 255"),
        (0.0, 1.01, "Clip them"),
        (0.0, np.nan, "NaN"),
        (0.0, np.inf, "infinite"),
        (0, 4095, "integers must lie in 0..255"),
    ],
)
def test_values_that_are_not_pixels_are_refused_up_front(prepare, low, high, message):
    x = np.full((5, 4, 4), low)
    x[-1, 0, 0] = high
    with pytest.raises(InputError, match=message):
        prepare(x, skip_damaged=True)


def test_rounding_error_is_clamped_in_a_copy(load):
    x = torch.full((1, 4, 4), 1 + 2e-7)
    x[0, 0, 0] = -1e-7
    before = x.clone()
    batch = load(x)
    assert (batch.x.min(), batch.x.max()) == (0, 1)
    batch.x.zero_()
    assert torch.equal(x, before)


def test_images_scaled_twice_are_noted(prepare, x):
    assert [code for code, _ in prepare(x / 255 / 255).notes] == ["dark-images"]


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (5,), (5, 3072), (2, 2, 3, 4, 4), (2, 0, 4), ()])
def test_arrays_that_are_not_images_are_refused(shape):
    with pytest.raises(InputError, match="Give"):
        open_source(np.zeros(shape))
