"""Holds Sparring's boxes against Ultralytics' own, for each ARCHITECTURE:FORM in the arguments.

It is a process of its own, as importing Ultralytics changes Pillow, OpenCV and torch.
"""

import os
import re
import sys
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(Path.cwd())}
os.environ["YOLO_VERBOSE"] = "0"

import numpy as np
import pytest
import torch
import ultralytics
from PIL import Image

import sparring
from sparring.core.errors import InputError

SIZE = 128


def awake(architecture):
    """Random weights, scaled so that the scores differ and a few dozen pass the threshold."""
    torch.manual_seed(0)
    yolo = (ultralytics.RTDETR if "rtdetr" in architecture else ultralytics.YOLO)(
        f"{architecture}.yaml"
    )
    network = yolo.model.train()
    network.names = {index: f"thing {index}" for index in range(80)}
    hooks = []

    def spread(layer, inputs, output):
        others = [0, 2, 3] if output.ndim == 4 else [0, 1]
        scale = output.std(others).mean()
        layer.weight /= scale
        layer.bias.copy_((layer.bias - output.mean(others)) / scale - 4)

    with torch.no_grad():
        for name, part in network.named_modules():
            if isinstance(part, torch.nn.BatchNorm2d):
                part.momentum = 1
                part.weight.fill_(0.1)  # or rounding errors would grow from layer to layer
            elif re.search(r"cv3\.\d\.2$|dec_score_head\.\d$", name):
                hooks.append(part.register_forward_hook(spread))
        x = torch.rand(4, 3, SIZE, SIZE)
        x[::2, :, :28], x[1::2, ..., -18:] = 114 / 255, 114 / 255
        network(x)
    for hook in hooks:
        hook.remove()
    network.eval()
    return yolo


def compare(ours, theirs):
    """`ours` is a MODEL, and `theirs` the object that predicts for it."""
    given = {"end2end": {"nms": False}}.get(form.partition("-")[2], {})
    wanted = theirs.predict("photos", imgsz=SIZE, rect=False, device="cpu", **given)
    sized = {"size": SIZE} if ours is theirs else {}
    model = sparring.load_model(ours, device="cpu", **sized)
    report = sparring.predict(model, "photos", no_images=True)
    for index, result in enumerate(wanted):
        own = [box for box in report.boxes if box.index == index]
        table = torch.tensor([[b.left, b.top, b.right, b.bottom, b.score, b.label] for b in own])
        their = result.boxes.data.clone()
        their[:, :4] = their[:, :4].clamp_min(0).minimum(torch.tensor(result.orig_shape[::-1] * 2))
        assert len(own) == len(their) > 3, (len(own), len(their))
        weights = torch.tensor([1, 1, 1, 1, 100, 1])  # scores to 0.0005
        assert torch.cdist(their * weights, table * weights, torch.inf).amin(1).max() < 0.05
        assert own[0].name == f"thing {own[0].label}"
    x = torch.rand(2, 3, SIZE, SIZE, requires_grad=True)
    if (scores := model(x)[..., 8:]).requires_grad:
        assert torch.autograd.grad(scores.amax((1, 2)).sum(), x)[0].flatten(1).any(1).all()
    assert scores.requires_grad != form.endswith("-nms"), model.notes


Path("photos").mkdir(exist_ok=True)
for number, shape in enumerate([(150, 107), (72, 100)]):
    pixels = np.random.default_rng(number).integers(0, 256, (*shape, 3), np.uint8)
    Image.fromarray(pixels).save(f"photos/{number}.png")

for architecture, form in (each.split(":") for each in sys.argv[1:]):
    yolo, (kind, _, ending) = awake(architecture), form.partition("-")
    if kind == "object":
        yolo.model.end2end = ending == "end2end"
        compare(yolo, yolo)
    elif kind == "pickle":
        yolo.save("best.pt")
        with pytest.raises(InputError, match=r"yolo export model=best\.pt format=onnx"):
            sparring.load_model("best.pt")
    else:
        given = {"nms": {"nms": True}, "end2end": {"nms": False}, "any": {"dynamic": True}}
        given = given.get(ending, {}) | ({"simplify": False} if kind == "onnx" else {})
        file = yolo.export(format=kind, imgsz=SIZE, device="cpu", **given)
        compare(file, type(yolo)(file))
    print(architecture, form, "agrees")
