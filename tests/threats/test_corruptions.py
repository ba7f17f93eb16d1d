import sys

import numpy as np
import pytest
import torch

import sparring
from sparring import InputError
from sparring.threats.corruptions import corrupted, corruption_names

library = pytest.importorskip("imagecorruptions")
# The glass is compiled at its first use.
NAMES = [
    pytest.param(name, marks=[pytest.mark.slow] * (name == "glass_blur"))
    for name in corruption_names(imagenet_c=True)
]


def damaged(x, name, place=2, keys=None, reach=None, imagenet_c=True):
    keys = torch.arange(len(x)) if keys is None else keys
    reach = torch.ones_like(x, dtype=torch.bool) if reach is None else reach
    return corrupted(x, keys, reach, name, place, imagenet_c)


def pictures(*shape):
    return torch.randint(256, shape) / 255


@pytest.mark.parametrize("name", corruption_names(imagenet_c=False))
def test_each_basic_strength_does_more_damage(name, clothes):
    x = clothes[0][:16]
    results = torch.stack([damaged(x, name, place, imagenet_c=False) for place in range(5)])
    assert ((results - x).square().mean((1, 2, 3, 4)).diff() > 0).all()
    assert 0 <= results.min() <= results.max() <= 1


@pytest.mark.parametrize("name", NAMES)
def test_the_damage_follows_the_image_and_leaves_no_trace(name):
    x = pictures(2, 3, 32, 40)
    before, state = x.clone(), np.random.get_state()[1].copy()
    both, alone = damaged(x, name), damaged(x[1:], name, keys=torch.tensor([1]))
    assert torch.equal(both[1:], alone)
    assert not torch.equal(both, x)
    assert torch.equal(x, before)
    assert (np.random.get_state()[1] == state).all()


@pytest.mark.parametrize("name", ["defocus_blur", "brightness", "pixelate", "jpeg_compression"])
def test_it_is_the_librarys_own(name):
    x = pictures(1, 3, 32, 48)
    image = (255 * x[0]).round().byte().permute(1, 2, 0).numpy()
    expected = torch.tensor(library.corrupt(image, 4, name)).permute(2, 0, 1) / 255
    assert torch.equal(damaged(x, name, place=3)[0], expected)


@pytest.mark.parametrize("shape", [(1, 28, 28), (1, 8, 64), (3, 3, 5), (4, 33, 31)])
@pytest.mark.parametrize("name", ["zoom_blur", "fog", "snow"])
def test_any_size_and_channels_will_do(name, shape):
    assert damaged(pictures(1, *shape), name).shape == (1, *shape)


def test_a_grey_image_gets_the_whole_noise():
    noise = damaged(torch.full((4, 1, 28, 28), 0.5), "gaussian_noise", place=0) - 0.5
    assert noise.std() == pytest.approx(0.08, rel=0.05)


def test_padding_neither_changes_nor_bleeds_in():
    x, reach = torch.full((1, 3, 64, 48), 114 / 255), torch.zeros(1, 3, 64, 48, dtype=torch.bool)
    x[:, :, 12:52], reach[:, :, 12:52] = pictures(1, 3, 40, 48), True
    result = damaged(x, "contrast", reach=reach)
    assert torch.equal(result[~reach], x[~reach])
    assert torch.equal(result[:, :, 12:52], damaged(x[:, :, 12:52], "contrast"))


@pytest.mark.parametrize("side", [64, 224])
def test_the_elastic_one_leaves_objects_where_their_boxes_and_masks_are(side):
    ramp = (torch.arange(side) / 255).expand(1, 3, side, side)
    moved = (255 * (damaged(ramp, "elastic_transform", place=4) - ramp))[..., 16:-16] + 0.5
    assert abs(moved.mean()) < 0.5  # pixels
    assert moved.std() < 3


@pytest.mark.blank_charts
def test_without_the_library_the_basic_five_stand_in_and_a_resume_keeps_them(
    linear, monkeypatch, tmp_path
):
    net = linear(count=4)
    given = {"model": net, "data": (net.x, net.y), "corruptions": True}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "imagecorruptions", None)
        report = sparring.audit(**given, out=tmp_path)
        with pytest.raises(InputError, match="'corruptions' extra"):
            sparring.audit(**given, corruption_set="imagenet-c")
    names = ["noise", "blur", "brightness", "contrast", "jpeg"]
    assert [each.name for each in report.corruptions] == names
    assert [each.code for each in report.warnings] == ["basic-corruptions"]
    assert sparring.audit(**given, out=tmp_path, resume=True).corruptions == report.corruptions
