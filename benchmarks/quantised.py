"""Audits of int8 models, beside the float model's examples replayed on them."""

import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

import sparring
from benchmarks.quantisers import FORMS
from benchmarks.subjects import SUBJECTS, model_path, opened
from sparring.core.factories import call_factory

CASES = {
    f"{name}: {form}": (name, form)
    for name, forms in {
        "cifar_cnn_a_adv": ("ONNX, QDQ", "torch.ao, FX", "torchao, PT2E"),
        "mnist_cnn_a_adv": ("ONNX, QDQ",),
        "ResNet-20, at7": (
            "ONNX, QDQ",
            "ONNX, dynamic",
        ),
    }.items()
    for form in forms
}


def _network(name):
    """As plain modules, which every quantiser takes. CNN-A's normalisation becomes a layer."""
    if SUBJECTS[name].model:
        return call_factory(SUBJECTS[name].model)
    import onnx

    stored = onnx.load(model_path(name)).graph.initializer
    state = {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in stored}
    channels, features = state["0.weight"].shape[1], state["5.weight"].shape[1]
    std, mean = state.pop("std", torch.ones(1)), state.pop("mean", torch.zeros(1))
    first = nn.Conv2d(channels, channels, 1, groups=channels)
    first.load_state_dict({"weight": 1 / std.view(-1, 1, 1, 1), "bias": -(mean / std).flatten()})
    rest = nn.Sequential(
        *(nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(features, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    rest.load_state_dict(state)
    return nn.Sequential(first, *rest).eval()


@cache
def _float_audit(name, device):
    _, x, y = opened(name)
    network, points = _network(name), x.clone()
    with tempfile.TemporaryDirectory() as folder:
        eps = SUBJECTS[name].eps["linf"]
        report = sparring.audit(network, (x, y), eps, out=folder, save_examples=True, device=device)
        for each in (each for each in report.rows if each.example):
            points[each.index] = torch.from_numpy(np.load(Path(folder, each.example)))
    return network, x, y, points, report


def row(case, device="cpu"):
    name, form = CASES[case]
    network, x, y, points, plain = _float_audit(name, device)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        int8 = FORMS[form](network, x, Path(folder))
        model = sparring.load_model(int8, size=x.shape[2:], channels=x.shape[1], device=device)
        report = sparring.audit(model, (x, y), SUBJECTS[name].eps["linf"])
    with torch.no_grad():
        right = [model.judge(each.to(device)).argmax(1).cpu() == y for each in (x, points)]
    (result,) = report.results
    return {
        "Model": case,
        "Images": len(x),
        "Right": report.clean,
        "Float model, standing": plain.results[0].robust,
        "Its examples replayed, standing": int((right[0] & right[1]).sum()),
        "Audit, standing": result.robust + result.inconclusive,
        "Passes, against the float audit's": f"{_passes(report) / _passes(plain):.1f} x",
    }


def _passes(report):
    return report.cost.forward + report.cost.backward
