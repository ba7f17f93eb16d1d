import pytest

from sparring.core.errors import InputError
from sparring.data import open_source


@pytest.mark.parametrize(("split", "count"), [("train", 600), ("test", 100)])
def test_the_bundled_sample_is_balanced_and_shuffled(prepare, split, count):
    images = prepare("fashion-mnist", 10, split=split)
    batch = images.batch(images.indices)
    assert batch.x.shape == (10 * count, 1, 28, 28)
    assert batch.y.bincount().tolist() == [count] * 10
    assert len(batch.y[:100].unique()) == 10
    assert images.classes.names[::9] == ("T-shirt/top", "Ankle boot")
    assert (images.source.name, images.notes) == ("fashion-mnist", [])


def test_a_factory(load, tmp_path):
    (tmp_path / "my_data.py").write_text(
        "import torch\n"
        "def make():\n"
        "    return torch.utils.data.TensorDataset(torch.ones(3, 1, 4, 4), torch.arange(3))\n"
    )
    assert load(f"{tmp_path / 'my_data.py'}:make").y.tolist() == [0, 1, 2]


def test_a_dict_of_splits(load, x):
    splits = {"train": (x[:2], [0, 1]), "test": (x[2:3], [1])}
    assert load(splits).y.tolist() == [1]


@pytest.mark.parametrize("name", ["", "nowhere", "nowhere.csv", "fashion_mnist"])
def test_missing_data_is_named(name):
    with pytest.raises(InputError, match=f"'{name}' does not exist. Give a folder"):
        open_source(name)


@pytest.mark.parametrize(
    ("name", "mend"), [("a.tar.gz", "Unpack"), ("a.xlsx", "as CSV"), ("a.py", "FILE.py:factory")]
)
def test_other_files_get_their_mend(tmp_path, name, mend):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=mend):
        open_source(tmp_path / name)
