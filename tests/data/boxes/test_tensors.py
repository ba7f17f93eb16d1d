import numpy as np
import pytest
import torch

from sparring.core import randomness
from sparring.core.errors import InputError
from sparring.core.preprocessing import Preprocessing
from sparring.data import open_source, training_pool

PAD = [0, 0, 0, 0, -1, 0]


def scene(*boxes, size=(40, 80)):
    """A black image that is white in its boxes, and its target."""
    image = torch.zeros(1, *size)
    for left, top, right, bottom in boxes:
        image[:, top:bottom, left:right] = 1
    return image, {"boxes": torch.tensor(boxes), "labels": torch.arange(len(boxes))}


def as_arrays(*scenes):
    return torch.stack([image for image, _ in scenes]), [target for _, target in scenes]


def white_part(image):
    rows, columns = (image[0] > 0.5).nonzero().T
    return torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).float()


@pytest.mark.parametrize(
    "form",
    [
        lambda scenes: as_arrays(*scenes),
        lambda scenes: scenes,
        lambda scenes: tuple(zip(*scenes, strict=True)),
        lambda scenes: [{"image": image, **target} for image, target in scenes],
    ],
)
def test_targets_are_padded_alike_in_every_batch(prepare, form):
    scenes = [scene((1, 2, 3, 4), (5, 6, 7, 8)), scene(), scene((1, 1, 9, 9), (4, 4, 4, 4))]
    scenes[0][1]["iscrowd"] = [0, 1]
    images = prepare(form(scenes))
    assert images.batch([0]).y.tolist() == [[[1, 2, 3, 4, 0, 0], [5, 6, 7, 8, 1, 1]]]
    assert images.batch([1, 2]).y.tolist() == [[PAD, PAD], [[1, 1, 9, 9, 0, 0], PAD]]
    assert images.batch([0]).y.dtype == torch.float32
    assert len(images.classes) == 2
    assert "1, in image 2" in dict(images.notes)["boxes-without-area"]


@pytest.mark.parametrize(
    "preprocessing",
    [
        Preprocessing(1, (20, 20)),
        Preprocessing(1, (60, 30), resize=(60, 30)),
        Preprocessing(1, (48, 48), resize=56),
        Preprocessing(1, (64, 64), resize=(20, 40)),
    ],
)
def test_boxes_follow_the_pixels_and_to_stored_leads_back(prepare, preprocessing):
    images = prepare(as_arrays(scene((32, 8, 48, 28))), 1, preprocessing, fit_arrays=True)
    batch = images.batch([0])
    assert (batch.y[0, 0, :4] - white_part(batch.x[0])).abs().max() <= 0.51
    scale, shift = np.tile(np.reshape(images.to_stored(0), (2, 2)), 2)
    assert np.allclose(batch.y[0, 0, :4].numpy() * scale + shift, [32, 8, 48, 28])


def test_the_crop_clips_and_drops(load):
    data = as_arrays(scene((0, 0, 20, 10), (10, 10, 30, 20)))
    batch = load(data, 2, Preprocessing(1, (20, 20)), fit_arrays=True)
    assert batch.y.tolist() == [[[0, 5, 5, 10, 1, 0], PAD]]


@pytest.mark.parametrize("room", [2**30, 0])
def test_a_pools_window_takes_its_boxes_along(prepare, monkeypatch, room):
    monkeypatch.setattr(training_pool, "_MOST_BYTES", room)
    images = prepare(as_arrays(*[scene((30, 10, 50, 30))] * 8))
    keys = randomness.derive(torch.arange(8), "test")
    x, y = training_pool.Pool(images, lambda *_: None, (24, 40)).take(torch.arange(8), keys)
    assert torch.equal(y[:, 0, :4], torch.stack([white_part(image) for image in x]))
    assert len(y.unique(dim=0)) > 4


def test_a_random_datasets_boxes_are_those_of_the_same_draw(prepare):
    random = np.random.default_rng(0)

    class Shifted:
        def __len__(self):
            return 4

        def __getitem__(self, _):
            left = int(random.integers(60))
            return scene(*[(left, 0, left + 5, 5)] * int(random.integers(1, 9)))

    images = prepare(Shifted(), 8)
    for _ in range(10):
        batch = images.batch(range(4))
        assert torch.equal(batch.y[:, 0, :4], torch.stack([white_part(x) for x in batch.x]))


def test_the_fingerprint_covers_the_boxes(prepare):
    def fingerprint(**change):
        image, target = scene((1, 2, 3, 4))
        return prepare((image[None], [target | change]), 2).fingerprint()

    changes = [{}, {}, {"labels": [1]}, {"boxes": [[1, 2, 3, 5]]}, {"iscrowd": [1]}]
    assert len({fingerprint(**change) for change in changes}) == 4


def test_without_labels_there_are_no_boxes(load):
    for data in (as_arrays(scene((1, 2, 3, 4))), [scene((1, 2, 3, 4))]):
        assert load(open_source(data).without_labels("why"), 2).y is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [0, 1]}, r"\(1, 4\), with 2 labels"),
        ({"labels": [-1]}, "no class index"),
        ({"labels": ["cat"]}, "not numbers"),
        ({"boxes": [[0, 0, 5, np.nan]]}, "NaN"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "Multiply"),
        ({"boxes": np.ones((2001, 4)), "labels": [0] * 2001}, "more than 2,000"),
    ],
)
def test_faulty_targets_are_named(change, message):
    image, target = scene((1, 2, 3, 4))
    with pytest.raises(InputError, match=message):
        open_source((image[None], [target | change]))


def test_torchvisions_other_formats_are_refused():
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    boxes = tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(8, 8))
    with pytest.raises(InputError, match="XYWH"):
        open_source([(torch.zeros(1, 8, 8), {"boxes": boxes, "labels": [0]})])
