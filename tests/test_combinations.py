"""Every cell of the manual's table of models and commands. Under torchrun, the job of two ranks."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from onnxruntime import InferenceSession

import sparring
from tests import processes, shortcuts

pytestmark = pytest.mark.few_queries

_PAGE = Path(__file__).parents[1] / "docs" / "reference" / "combinations.md"
_LINES = _PAGE.read_text("utf-8").partition("\n## ")[0].splitlines()
_HEAD, _, *_ROWS = (line.strip("| ").split(" | ") for line in _LINES if line.startswith("|"))
TABLE = {
    (command.strip("`"), kind): answer
    for command, *answers in _ROWS
    for kind, answer in zip(_HEAD[1:], answers, strict=True)
}

SIDE = 24
MODELS = {
    "CNN": "cnn-small",
    "ResNet": f"{__file__}:resnet",
    "ViT": f"{__file__}:vit",
    "Capsules": "capsules:features=4,primary=2,first=2,second=2",
    "Detector": "detector",
    "Segmenter": "segmenter",
}
_QUICK = {"eps": 1e-4, "effort": "quick", "limit": 4}
_BRIEF = {"eps": 0.3, "attack_steps": 2, "test_limit": 1}
_CLIENTS = {"clients": "iid:2", "workers": 1}
COMMANDS = {
    "audit": partial(sparring.audit, **_QUICK),
    "audit --certify": partial(sparring.audit, **_QUICK, certify=True),
    "audit --smooth": partial(sparring.audit, smooth=0.25, smooth_draws=100, limit=2),
    "patch": partial(sparring.patch, area=0.1, budget=4, test_limit=2),
    "predict": sparring.predict,
    "train": partial(sparring.train, **_BRIEF, steps=2),
    "train --pipeline": partial(sparring.train, **_BRIEF, steps=2, pipeline=True),
    "export": lambda model, data: sparring.export(model, "exported.onnx", overwrite=True),
    "federate audit": partial(sparring.federate_audit, **_QUICK, **_CLIENTS),
    "federate train": partial(
        sparring.federate_train, **_BRIEF | {"test_limit": 6}, **_CLIENTS, rounds=1, effort="quick"
    ),
    "federate personalize": partial(sparring.federate_personalize, **_CLIENTS, min_images=2),
}


def resnet():
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    return ResNetForImageClassification(ResNetConfig(num_channels=1, **sizes))


def vit():
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    shape = {"image_size": SIDE, "patch_size": 8, "num_channels": 1}
    return ViTForImageClassification(ViTConfig(num_hidden_layers=1, **sizes, **shape))


def data_for(kind):
    x = torch.rand(20, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    if kind == "Segmenter":
        return x, x[:, 0] > 0.5
    box = {"boxes": torch.tensor([[4.0, 4, 16, 16]]), "labels": torch.tensor([0])}
    return x, [box] * len(x) if kind == "Detector" else torch.arange(len(x)) % 2


def answer(command, kind, model, **options):
    steps = []
    if command != "export":
        options["progress"] = lambda *step: steps.append(step)
    try:
        report = COMMANDS[command](model, data_for(kind), **options)
    except sparring.InputError as error:
        is_prompt = not steps and kind.lower() in str(error).lower()
        return "no" if is_prompt else f"refused late, or without its reason: {error}"
    if command == "export":
        assert InferenceSession("exported.onnx").get_inputs()[0].shape[1:] == [1, SIDE, SIDE]
        return "yes"
    assert report.headline()
    assert "</html>" in report.to_html()
    unproved = command == "audit --certify" and report.results[0].certified is None
    return "no proofs" if unproved else "yes"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each kind after one step, so that it has a size and classes of its own."""
    folder, small = tmp_path_factory.mktemp("models"), {"size": SIDE, "channels": 1, "steps": 1}
    for kind, model in MODELS.items():
        sparring.train(model, data_for(kind), recipe="natural", out=folder / kind, **small)
    sparring.export(folder / "CNN", model_in(folder, "ONNX"))
    return folder


def model_in(folder, kind):
    return folder / ("model.onnx" if kind == "ONNX" else kind)


@pytest.mark.slow
@pytest.mark.blank_charts
@pytest.mark.parametrize(("command", "kind"), [cell for cell in TABLE if "pipeline" not in cell[0]])
def test_in_one_process(folder, command, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert answer(command, kind, model_in(folder, kind)) == TABLE[command, kind]


@pytest.mark.slow
def test_on_two_ranks(folder, tmp_path):
    processes.run(__file__, folder, folder=tmp_path, ranks=2)


if __name__ == "__main__":
    shortcuts.take_all()
    torch.distributed.init_process_group("gloo")
    for (command, kind), expected in TABLE.items():
        if command != "export":
            found = answer(command, kind, model_in(Path(sys.argv[1]), kind), distributed=True)
            assert found == expected, (command, kind, found)
    torch.distributed.destroy_process_group()
