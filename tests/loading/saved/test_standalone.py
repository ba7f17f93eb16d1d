"""The script in a saved folder gives the model's outputs, with no Sparring to import."""

import html
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import sparring
from sparring.commands.inputs import open_model
from sparring.data import Images, open_source
from sparring.loading import save_model
from sparring.loading.built_in import BUILT_IN
from sparring.nets.capsules.routing import KERNELS

CLASSES = ["cat", 'd"o\\g\n', "eel"]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    generator = np.random.default_rng(0)
    for name, shape in (("a.png", (50, 70, 4)), ("b.jpg", (90, 41, 3)), ("c.png", (33, 32))):
        Image.fromarray(generator.integers(256, size=shape, dtype="uint8")).save(
            tmp_path / "photos" / name
        )
    return sorted((tmp_path / "photos").iterdir())


def first(outputs):
    if hasattr(outputs, "last_hidden_state"):
        return outputs.last_hidden_state[:, 0]
    return next(iter(outputs.values())) if isinstance(outputs, dict) else outputs


@pytest.fixture
def check(tmp_path, photos, monkeypatch):
    def check(model):
        save_model(model, tmp_path / "run")
        saved = sparring.load_model(tmp_path / "run")
        x = Images.for_model(saved, open_source(photos[0].parent)).batch([0, 1, 2]).x
        with torch.no_grad(), monkeypatch.context() as patch:
            expected = first(
                getattr(model.network, "detector", model.network).eval()(model.normalised(x))
            )
            for name in [name for name in sys.modules if name.partition(".")[0] == "sparring"]:
                patch.setitem(sys.modules, name, None)
            script = runpy.run_path(str(tmp_path / "run/standalone.py"))
            assert torch.equal(script["prepare"](*photos), x)
            torch.testing.assert_close(first(script["load"]()(x)), expected, atol=1e-4, rtol=1e-4)

    return check


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "capsules"])
@pytest.mark.parametrize(("channels", "fit"), [(1, "crop"), (3, "letterbox")])
def test_every_built_in_network(check, name, channels, fit):
    check(open_model(name, size=(32, 40), channels=channels, classes=CLASSES, fit=fit, mean=[0.3]))


def test_capsules_route_by_their_plain_reference(check, monkeypatch):
    monkeypatch.setattr(type(KERNELS), "run", type(KERNELS).plain)  # spares compiling them
    model = open_model(
        "capsules:iterations=3,features=8", size=(20, 20), channels=1, classes=CLASSES
    )
    check(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    "library", ["timm", "encoder", "backbone", "torchvision", "ssd", "hf", "hf encoder", "own"]
)
def test_other_architectures(check, library):
    given = {"size": (32, 32), "channels": 3, "mean": [0.4, 0.5, 0.6], "std": [0.2]}
    if library == "timm":
        network = pytest.importorskip("timm").create_model("test_vit", num_classes=3, img_size=32)
    elif library == "encoder":
        network = pytest.importorskip("timm").create_model("test_resnet", num_classes=0)
        given["task"] = "embed"
    elif library == "backbone":
        backbone = pytest.importorskip("timm").create_model("test_resnet", features_only=True)
        network = sparring.nets.Detector(channels=3, classes=3, size=(32, 32), backbone=backbone)
    elif library == "torchvision":
        pytest.importorskip("torchvision")
        from sparring.loading.hubs.torchvision_models import build

        network = build("squeezenet1_1", 3, (), 32)
    elif library == "ssd":
        ssdlite = pytest.importorskip("torchvision").models.detection.ssdlite320_mobilenet_v3_large
        network = ssdlite(weights_backbone=None, num_classes=3)
        given = {"size": (32, 32), "fit": "stretch"}
    elif library == "hf":
        transformers = pytest.importorskip("transformers")
        config = transformers.ResNetConfig(
            embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=3
        )
        network = transformers.ResNetForImageClassification(config)
    elif library == "hf encoder":
        transformers = pytest.importorskip("transformers")
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.ViTConfig(**sizes, intermediate_size=8, image_size=32)
        network, given["task"] = transformers.ViTModel(config, add_pooling_layer=False), "embed"
    else:
        pytest.importorskip("onnxruntime")
        network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 3))
    check(open_model(network, **given))


@pytest.mark.slow
@pytest.mark.few_queries
def test_the_pages_script_predicts_as_the_trained_model_does(tmp_path, photos):
    report = sparring.train(
        "resnet",
        "fashion-mnist",
        recipe="natural",
        steps=3,
        limit=64,
        test_limit=4,
        out=tmp_path / "run",
    )
    shown = re.search(r"The whole script</summary><pre>(.*?)</pre>", report.to_html(), re.DOTALL)
    assert html.unescape(shown[1]) == (tmp_path / "run/standalone.py").read_text()
    (tmp_path / "run/sparring.py").write_text("raise ImportError")  # it comes first on the path
    words = [sys.executable, tmp_path / "run/standalone.py", *photos]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = sparring.predict(tmp_path / "run", photos[0].parent).rows
    assert lines == [
        f"{file} {row.prediction_name}" for file, row in zip(photos, rows, strict=True)
    ]
