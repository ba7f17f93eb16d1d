import json
import shutil
from pathlib import Path

import pytest
import torch

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.loading import load_model, save_model

SAMPLE = Path(__file__).parent / "saved_format_1"


@pytest.mark.parametrize("name", ["cnn-small", "cnn"])
def test_a_saved_folder_is_the_same_model(name, images, tmp_path):
    classes = Classes(("<script>", "é"), (("n01",), ()))
    model = load_model(name, data_shape=(3, 8, 12), classes=classes, mean=[0.3], std=[0.2])
    model.cpu().network.to(memory_format=torch.channels_last)
    save_model(model, tmp_path / "run")
    again = load_model(tmp_path / "run", device="cpu")
    assert {p.name for p in (tmp_path / "run").iterdir()} == {"model.json", "model.safetensors"}
    torch.testing.assert_close(again(images), model(images))
    assert (again.classes, again.preprocessing) == (classes, model.preprocessing)
    assert (again.digest, again.notes, again.configured) == (model.digest, (), True)


def test_the_stored_sample_still_opens():
    model = load_model(SAMPLE, device="cpu")
    assert model.classes.names == ("dark", "light")
    assert model.preprocessing == Preprocessing(1, (4, 4))
    assert model(torch.ones(1, 1, 4, 4))[0].tolist() == pytest.approx([-0.05982, 0.0464], abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2, "new": 1}, "format 2.*Upgrade Sparring"),
        ({"architecture": "net.py:make"}, "not built in"),
        ({"classes": {"names": ["a", "b", "c"]}}, "do not fit"),
        ({"preprocessing": {"channels": 1}}, "preprocessing.size"),
        ({"preprocessing": {"channels": 0, "size": [4, 4]}}, "cannot be 0 x 4 x 4"),
        ({"std": [0]}, "std"),
    ],
)
def test_a_bad_description_is_refused(tmp_path, changes, message):
    path = shutil.copytree(SAMPLE, tmp_path / "run") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        load_model(path.parent)


def test_only_built_in_networks_are_saved(net, tmp_path):
    with pytest.raises(InputError, match="Only the built-in networks"):
        save_model(load_model(net, size=(8, 12)), tmp_path)
