"""Detectors as people ship them: a function for `--decode`, and the memory of an audit."""

import warnings

import torch
from torch import nn

import sparring
from benchmarks.commands import run
from benchmarks.subjects import CACHE, PUBLIC

YOLO, COCO = PUBLIC / "detectors" / "yolov5n_320.onnx", PUBLIC / "coco50"


def fastest_det(raw):
    """From N x 85 x 22 x 22: each cell's objectness, four box terms and 80 classes."""
    cells = raw.flatten(2).mT
    grid = torch.cartesian_prod(*[torch.arange(22.0, device=raw.device)] * 2).flip(1)
    middle, half = 16 * (grid + cells[..., 1:3].tanh()), 176 * cells[..., 3:5].sigmoid()
    scores = cells[..., :1].clamp_min(1e-9) ** 0.6 * cells[..., 5:].clamp_min(1e-9) ** 0.4
    rules = {"exclusive": True, "nms_iou": 0.45, "fit": "stretch"}
    return {"boxes": torch.cat([middle - half, middle + half], 2), "scores": scores, **rules}


IMAGES = {"2 images": 2}


class _Quarters(nn.Module):
    """YOLOv5n on each quarter of 640 x 640: the activations and 25,200 candidates of that size."""

    def __init__(self):
        super().__init__()
        self.network = sparring.load_model(YOLO, device="cpu").network.network
        corners = torch.tensor([[0, 0], [320, 0], [0, 320], [320, 320]])
        self.register_buffer("shifts", nn.functional.pad(corners, (0, 83))[:, None].float())

    def forward(self, x):
        quarters = x.reshape(3, 2, 320, 2, 320).permute(1, 3, 0, 2, 4).reshape(4, 3, 320, 320)
        return (self.network(quarters) + self.shifts).reshape(1, -1, 85)


def memory_row(name):
    if not (file := CACHE / "yolov5n_640.onnx").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(_Quarters().eval(), (torch.rand(1, 3, 640, 640),), file, dynamo=False)
    given = ("--eps", "0.5/255", "--effort", "quick", "--device", "cpu", "--limit", IMAGES[name])
    audit = run("audit", file, COCO, *given, threads=1)
    return {"Audit": name, "Peak memory": f"{audit.megabytes:,.0f} MB"}
