import pytest
import torch

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.loading import load_model

DATA = {"data_shape": (1, 8, 12), "data_classes": Classes(("a", "b", "c")), "device": "cpu"}


@pytest.mark.parametrize("name", ["cnn-small", "cnn"])
def test_sized_from_the_data_and_seeded(name):
    state = torch.get_rng_state()
    model = load_model(name, **DATA)
    assert torch.equal(torch.get_rng_state(), state)
    assert model.preprocessing == Preprocessing(1, (8, 12))
    assert model(torch.zeros(2, 1, 8, 12)).shape == (2, 3)
    assert model.classes.names == ("a", "b", "c")
    assert [code for code, _ in model.notes] == ["untrained-model"]
    assert load_model(name, **DATA).digest == model.digest
    assert load_model(name, **DATA, seed=1).digest != model.digest


def test_options_override_the_data():
    model = load_model("cnn-small", **DATA, size=(16, 16), channels=3)
    assert model.preprocessing == Preprocessing(3, (16, 16))


def test_weights_set_the_class_count(tmp_path):
    trained = load_model("cnn-small", **DATA, classes=Classes.numbered(7), seed=4)
    torch.save(trained.network.state_dict(), tmp_path / "w.pt")
    model = load_model("cnn-small", **DATA, weights=tmp_path / "w.pt")
    assert (model.digest, len(model.classes), model.notes) == (trained.digest, 7, ())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_shape": None}, "sized from the data"),
        ({"data_classes": None}, "two or more classes"),
        ({"size": (3, 9)}, "at least 4 pixels"),
    ],
)
def test_what_cannot_be_built_is_explained(changes, message):
    with pytest.raises(InputError, match=message):
        load_model("cnn-small", **DATA | changes)
