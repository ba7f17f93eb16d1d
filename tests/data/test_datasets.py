import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset

from sparring.core.errors import InputError
from sparring.data import open_source

Y = [0, 2, 1, 1, 0, 2]


class Items:
    def __init__(self, make, count=6):
        self.make, self.count, self.read = make, count, set()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.add(index)
        return self.make(index)


@pytest.mark.parametrize(
    "item",
    [
        lambda x, y: (torch.tensor(x) / 255, torch.tensor(y)),
        lambda x, y: [x.transpose(1, 2, 0), np.array([y]), "extra"],
        lambda x, y: (Image.fromarray(x.transpose(1, 2, 0)), y),
        lambda x, y: {"image": x, "label": "abc"[y]},
        lambda x, y: {"pixel_values": x / 255, "labels": np.eye(3)[y]},
    ],
)
def test_items_in_any_form(load, x, item):
    batch = load(Items(lambda i: item(x[i], Y[i])))
    assert torch.equal(batch.x, torch.tensor(x) / 255)
    assert batch.y.tolist() == Y


def test_lists_of_images(load, x):
    assert load(list(x[:2])).y is None
    assert load((list(x), Y)).y.tolist() == Y
    assert load([(x[0], 1), (x[1], 0)]).y.tolist() == [1, 0]
    loader = DataLoader(TensorDataset(torch.tensor(x), torch.tensor(Y)), batch_size=6)
    assert load(next(iter(loader))).y.tolist() == Y


def test_a_limit_reads_only_its_sample(prepare, x):
    dataset = Items(lambda i: (x[0], i), 1000)
    images = prepare(dataset, 1000, limit=5)
    assert dataset.read == {0, *images.indices}
    assert images.batch([999, *images.indices]).y.tolist() == [999, *images.indices]


def test_a_datasets_own_names_map_to_the_models(load, x):
    dataset = Items(lambda i: (x[i], i % 2))
    dataset.classes = ["cat", "dog"]
    assert load(Subset(dataset, [1, 2]), ["dog", "ant", "cat"]).y.tolist() == [0, 2]


def test_an_item_that_raises_is_damaged(prepare, x):
    dataset = Items(lambda i: (x[i], 1 // i))
    with pytest.raises(InputError, match=r"image 0 .* raises ZeroDivisionError"):
        prepare(dataset)
    assert prepare(dataset, skip_damaged=True).indices == [1, 2, 3, 4, 5]


def test_random_transforms_are_noted():
    assert open_source(Items(lambda i: torch.rand(3, 4, 4))).notes[0][0] == "random-data"


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Items(lambda i: (torch.linspace(-2, 2, 16).view(4, 4), 0)), "already normalised"),
        (Items(lambda i: (torch.zeros(4, 4 + i), 0)), "image 1 .* is 1 x 4 x 5"),
        (Items(lambda i: ("a.png", 0)), "has a str for its image"),
        (Items(lambda i: {"photo": 0}), r"keys \['photo'\]"),
        (Items(lambda i: (torch.zeros(4, 4), {"annotation": []})), "one class for each image"),
        (Items(lambda i: (torch.zeros(4, 4), "a" if i else 0)), "unlike the first"),
        (DataLoader([0]), "loader.dataset"),
        (iter([]), "__len__ and __getitem__"),
        ([], "holds no images"),
    ],
)
def test_faults_are_named(prepare, dataset, message):
    with pytest.raises(InputError, match=message):
        prepare(dataset)
