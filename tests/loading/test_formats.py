import sys
from pathlib import Path

import pytest
import torch

from sparring.core.errors import InputError
from sparring.loading import load_model

FACTORY = """
from torch import nn

def make():
    print("building")
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(16, 3))

def number():
    return 3
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("tiny.py").write_text(FACTORY)
    yield
    sys.modules.pop("tiny", None)


@pytest.mark.parametrize("spec", ["tiny.py:make", "tiny:make"])
def test_a_factory_takes_weights_and_prints_nothing(spec, capsys):
    torch.save({"2.weight": torch.ones(3, 16), "2.bias": torch.arange(3.0)}, "w.pt")
    model = load_model(spec, weights="w.pt", data_shape=(1, 4, 4), device="cpu")
    assert model(torch.ones(1, 1, 4, 4)).tolist() == [[16, 17, 18]]
    assert model.name == spec
    assert capsys.readouterr().out == ""


def test_a_factorys_random_weights_follow_the_seed():
    digests = [load_model("tiny.py:make", size=(4, 4), seed=seed).digest for seed in (0, 0, 1)]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cnn-smal", r"Unknown model 'cnn-smal'\. Did you mean cnn-small\? MODEL is timm:NAME"),
        ("resnet18", "Did you mean timm:resnet18"),
        ("microsoft/resnet-50", "Did you mean hf:microsoft/resnet-50"),
        ("tim:resnet18", "Did you mean timm:resnet18"),
        ("huggingface:a/b", "Did you mean hf:a/b"),
        ("timm:", "lacks the model's name"),
        ("", "Unknown model"),
        ("x" * 300, "Unknown model"),
        ("absent.onnx", r"no model file 'absent\.onnx'"),
        ("bare2.pt", r"Did you mean bare\.pt"),
        ("tiny.py", r"tiny\.py:factory"),
        ("tiny.py:number", "not a torch.nn.Module"),
        ("bare.pt", "holds weights but no network.*--weights bare.pt"),
        ("whole.pt", "whole pickled model"),
        ("images.csv", "not a model file"),
        (".", "has no model.json"),
    ],
)
def test_what_is_no_model_is_explained(net, spec, message):
    torch.save(net.state_dict(), "bare.pt")
    torch.save(net, "whole.pt")
    Path("images.csv").write_text("image,label\n")
    with pytest.raises(InputError, match=message):
        load_model(spec)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="'timm' extra"):
        load_model("timm:resnet18")
