import urllib.error

import pytest
import torch
from torchvision import models

from sparring.core.errors import InputError
from sparring.loading import load_model


def test_published_weights_bring_their_transform_and_classes(monkeypatch, assert_same_pixels):
    network = models.squeezenet1_1().eval()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *a, **k: network.state_dict())
    model = load_model("torchvision:squeezenet1_1", device="cpu")
    x, theirs = assert_same_pixels(model, models.SqueezeNet1_1_Weights.DEFAULT.transforms())
    torch.testing.assert_close(model(x), network(theirs))
    assert model.classes.names[859] == "toaster"
    assert "n01440764" in model.classes.aliases[0]


def test_a_weights_file_sets_the_class_count(tmp_path):
    network = models.squeezenet1_1(num_classes=3)
    torch.save(network.state_dict(), tmp_path / "w.pth")
    model = load_model("torchvision:squeezenet1_1", weights=tmp_path / "w.pth", device="cpu")
    assert model.classes.names == ("0", "1", "2")
    torch.testing.assert_close(model.network.state_dict(), network.state_dict())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18", r"no route.*resnet18-\w+\.pth.*--weights"),
        ("resnet81", "Did you mean torchvision:resnet18"),
        ("resnet18.v9", "Use IMAGENET1K_V1"),
    ],
)
def test_what_cannot_be_loaded_is_explained(monkeypatch, name, message):
    def offline(*args, **kwargs):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", offline)
    with pytest.raises(InputError, match=message):
        load_model(f"torchvision:{name}")
