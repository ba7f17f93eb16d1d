import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sparring.core.preprocessing import Preprocessing
from sparring.data.resizing import fit


@pytest.fixture(scope="module")
def transforms():
    return pytest.importorskip("torchvision.transforms.functional")


@given(
    height=st.integers(17, 90),
    width=st.integers(17, 90),
    resize=st.sampled_from([None, 13, 16, 19, (21, 18)]),
    method=st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]),
)
def test_resizing_equals_torchvisions(transforms, height, width, resize, method):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    mode = transforms.InterpolationMode(method)
    expected = transforms.center_crop(
        transforms.resize(Image.fromarray(image), resize or 16, mode), 16
    )
    fitted = fit(image.transpose(2, 0, 1), Preprocessing(3, (16, 16), resize, method))
    assert np.array_equal(fitted.transpose(1, 2, 0), expected)


def test_an_image_at_the_models_size_is_left_alone(x):
    assert np.array_equal(fit(x[0], Preprocessing(3, (8, 10), 12)), x[0])


@pytest.mark.parametrize("size", [(8, 64), (64, 8)])
def test_an_oblong_size_is_covered_without_padding(size):
    fitted = fit(np.full((1, 30, 20), 9, np.uint8), Preprocessing(3, size))
    assert np.array_equal(fitted, np.full((3, *size), 9))


def test_floats_keep_their_precision_and_their_range():
    step = np.full((3, 8, 8), 0.0001, np.float32)
    step[:, :, 4:] = 1
    fitted = fit(step, Preprocessing(1, (16, 16), None, "bicubic"))
    assert fitted[0, 0, 0] == pytest.approx(0.0001)
    assert (fitted.min(), fitted.max()) == (0, 1)


def test_a_long_strip_is_cropped_before_it_is_enlarged():
    strip = np.zeros((1, 1, 1_000_000), np.uint8)
    strip[..., 499_990:500_010] = 200
    assert np.array_equal(
        fit(strip, Preprocessing(1, (224, 224), 256)), np.full((1, 224, 224), 200)
    )
