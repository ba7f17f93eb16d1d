import base64
import io

import numpy as np
import pytest
from PIL import Image

from sparring.core.errors import InputError
from sparring.report.gallery import gallery_item


def show(image, example):
    return gallery_item(image, example, index=0, eps=0.1, label_name="a", fooled_as_name="b")


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(png))))


@pytest.mark.parametrize(
    ("shape", "shown"),
    [
        ((1, 28, 28), (28, 28)),
        ((3, 8, 64), (8, 64, 3)),
        ((3, 320, 200), (160, 100, 3)),
        ((2, 64, 8), (64, 8)),
        ((5, 1, 900), (1, 160)),
    ],
)
def test_any_shape_gives_three_pictures_of_one_size(make_gallery_item, shape, shown):
    item = make_gallery_item(shape=shape)
    assert [pixels(png).shape for png in (item.original, item.change, item.result)] == [shown] * 3


def test_a_small_image_is_exact_and_its_change_follows_the_stated_factor():
    image = np.float32([[[0, 100, 200]]]) / 255
    item = show(image, np.float32([[[8, 96, 200]]]) / 255)
    assert item.magnification == 15
    assert pixels(item.original).tolist() == [[0, 100, 200]]
    assert pixels(item.result).tolist() == [[8, 96, 200]]
    assert pixels(item.change)[0] == pytest.approx([247.5, 67.5, 127.5], abs=0.51)


def test_one_changed_pixel_survives_shrinking():
    image = np.ones((3, 640, 640), np.float32)
    example = image.copy()
    example[:, 401, 122] = 0
    assert np.argwhere(pixels(show(image, example).change)[..., 0] == 0).tolist() == [[100, 30]]


def test_no_change_is_grey():
    image = np.zeros((1, 2, 2), np.float32)
    assert pixels(show(image, image).change).tolist() == [[128, 128], [128, 128]]


def test_mismatched_shapes_are_refused():
    with pytest.raises(InputError, match="C x H x W"):
        show(np.zeros((1, 2, 2), np.float32), np.zeros((3, 2, 2), np.float32))
