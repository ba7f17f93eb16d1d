import pytest
import timm
import torch

from sparring.core.errors import InputError
from sparring.core.preprocessing import Preprocessing
from sparring.loading import load_model


def transform_of(network):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(network))


@pytest.mark.parametrize(
    "settings", [{"crop_pct": 0.9}, {"crop_pct": 0.8, "crop_mode": "squash", "mean": (0.1, 0.2, 0)}]
)
def test_a_timm_module_brings_its_own_transform(assert_same_pixels, settings):
    network = timm.create_model("test_resnet", pretrained_cfg_overlay=settings).eval()
    model = load_model(network, data_shape=(1, 28, 28))
    assert model.configured
    assert_same_pixels(model, transform_of(network))


def test_imagenet_classes_have_synonyms_and_wordnet_ids():
    classes = load_model(timm.create_model("test_resnet")).classes
    assert classes.names[859] == "toaster"
    assert {"n01440764", "tench", "Tinca tinca"} <= set(classes.aliases[0])
    assert len(set(classes.names)) == 1000


def test_weights_with_another_head_and_another_size(tmp_path, assert_same):
    network = timm.create_model("test_resnet", num_classes=7).eval()
    torch.save(network.state_dict(), tmp_path / "w.pt")
    options = {"size": (32, 32), "mean": [0], "std": [1], "device": "cpu"}
    model = load_model("timm:test_resnet", weights=tmp_path / "w.pt", **options)
    assert (len(model.classes), model.classes.named) == (7, False)
    assert model.preprocessing == Preprocessing(3, (32, 32), 33, "bilinear")
    assert_same(model, network, torch.rand(3, 3, 32, 32))


@pytest.mark.parametrize(
    ("name", "guess"), [("resnet81", "timm:resnet18"), ("resnet18.a1_in1", "timm:resnet18.a1_in1k")]
)
def test_an_unknown_name_gets_a_guess(name, guess):
    with pytest.raises(InputError, match=f"Did you mean.*{guess}"):
        load_model(f"timm:{name}")


def test_a_failed_download_is_short(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("No route to host\n" + "detail\n" * 50)

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(InputError, match=r"^Cannot load 'timm:resnet18': No route to host\. Check"):
        load_model("timm:resnet18")


@pytest.mark.slow
def test_from_the_hub(assert_same_pixels, capfd):
    model = load_model("timm:resnet18.a1_in1k", device="cpu")
    assert capfd.readouterr().out == ""
    assert model.preprocessing == Preprocessing(3, (224, 224), 235, "bicubic")
    assert_same_pixels(model, transform_of(model.network))
