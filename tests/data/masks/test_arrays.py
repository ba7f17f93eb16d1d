import numpy as np
import pytest
import torch

from sparring import InputError
from sparring.data import open_source
from tests.data.masks.drawing import COLOURS, TRUTH, opened, read, with_palette

X = np.stack([TRUTH] * 3, 1)
SIGNED = np.where(TRUTH == 255, -100, TRUTH.astype(int))
ONE_HOT = TRUTH[:, None] == np.arange(3)[:, None, None]


@pytest.mark.parametrize(
    "y",
    [TRUTH, SIGNED, TRUTH[:, None] * 1.0, TRUTH[..., None], ONE_HOT, ONE_HOT.transpose(0, 2, 3, 1)],
)
def test_arrays_in_python_and_in_files(tmp_path, y):
    np.savez(tmp_path / "a.npz", x_train=X[:1], y_train=y[:1], x_test=X, y_test=y)
    np.savez(tmp_path / "b.npz", images=X, masks=y)
    pairs = list(zip(X, torch.tensor(y), strict=True))
    for data in ((X, y), (torch.tensor(X), list(y)), pairs, *tmp_path.iterdir()):
        assert (read(open_source(data)) == TRUTH).all()


def test_three_equal_channels_are_one():
    binary = (TRUTH == 1).astype(np.uint8)
    assert (read((X, np.stack([binary] * 3, -1))) == binary).all()


def test_items_may_be_dicts_of_pictures():
    items = [{"image": x, "mask": with_palette(y, COLOURS)} for x, y in zip(X, TRUTH, strict=True)]
    assert (read(items) == TRUTH).all()


def test_a_mask_comes_from_the_same_draw_as_its_image():
    class Rolling(torch.utils.data.Dataset):
        def __len__(self):
            return len(TRUTH)

        def __getitem__(self, index):
            mask = torch.tensor(TRUTH[index]).roll(int(torch.randint(16, ())), 1)
            return mask[None], mask

    batch = opened(open_source(Rolling()).only([1, 2])).batch([1, 2])
    assert batch.y.equal((255 * batch.x[:, 0]).round().long())


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (TRUTH / 255, "divide it by 255"),
        (TRUTH[:, :6], "its mask is 6 x 16"),
        (TRUTH[:2], "3 images"),
    ],
)
def test_what_is_no_mask_of_the_image_is_named(y, words):
    with pytest.raises(InputError, match=words):
        read((X, y))


def test_masks_may_lie_in_the_file_beside_their_images(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", TRUTH)
    assert (read(tmp_path / "x.npy") == TRUTH).all()
