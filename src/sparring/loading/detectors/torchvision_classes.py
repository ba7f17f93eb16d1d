"""The families of torchvision's detectors, and the layers that give each its classes."""

import sys
from typing import Any

import torch
from torch import nn

from sparring.core.preprocessing import BACKGROUND, Classes
from sparring.loading.weights.state_dicts import State

_FILES = {"RetinaNet": "retinanet", "FCOS": "fcos", "SSD": "ssd", "FasterRCNN": "faster_rcnn"}
_SIGMOIDS = ("RetinaNet", "FCOS")  # the others have a softmax, whose class 0 is the background
_PRIOR = -4.6  # the log-odds of 1%, at which a focal loss starts


def family_of(module: nn.Module) -> str | None:
    """None too for a subclass with a forward pass of its own, which may do anything."""
    for name, file in _FILES.items():
        kind = getattr(sys.modules.get(f"torchvision.models.detection.{file}"), name, None)
        if kind is not None and isinstance(module, kind) and type(module).forward is kind.forward:
            return name
    return None


def classes_of(detector: Any, others: Classes | None) -> Classes:
    """Numbered. With sigmoids, class 0 is the background where the `others` are one fewer."""
    count = _count(detector)
    if family_of(detector) in _SIGMOIDS and len(others or ()) != count - 1:
        return Classes.numbered(count)
    return Classes((BACKGROUND, *map(str, range(1, count))), named=False)


def renew_classes(detector: Any, classes: Classes) -> tuple[Classes, str]:
    """Draw new layers for them. Returns them with the background, and the first layer's name."""
    if classes.named and classes.names[0] != BACKGROUND:
        classes = Classes((BACKGROUND, *classes.names))
    _redraw(detector, len(classes))
    return classes if classes.named else classes_of(detector, None), next(iter(_layers(detector)))


def fit_classes(detector: Any, stored: State) -> None:
    """Give it as many as the stored weights have, whatever the prefix to their names."""
    name, layer = next(iter(_layers(detector).items()))
    for key, weight in stored.items():
        if key.endswith(f"{name}.weight") and weight.shape[1:] == layer.weight.shape[1:]:
            return _redraw(detector, max(1, len(weight) * _count(detector) // len(layer.weight)))
    return None


def _count(detector: Any) -> int:
    if family_of(detector) == "FasterRCNN":
        return len(detector.roi_heads.box_predictor.cls_score.weight)
    return int(getattr(detector.head.classification_head, _counter(detector)))


def _counter(detector: Any) -> str:
    return "num_classes" if family_of(detector) in _SIGMOIDS else "num_columns"


def _layers(detector: Any) -> dict[str, Any]:
    """By name, those that have outputs for each class. The first one makes scores."""
    paths = ["head.classification_head.cls_logits"]
    if family_of(detector) == "FasterRCNN":
        paths = [f"roi_heads.box_predictor.{last}" for last in ("cls_score", "bbox_pred")]
    elif family_of(detector) == "SSD":
        head = "head.classification_head.module_list"
        paths = [
            f"{head}.{level}" + (f".{len(part) - 1}" if isinstance(part, nn.Sequential) else "")
            for level, part in enumerate(detector.get_submodule(head))
        ]
    return {path: detector.get_submodule(path) for path in paths}


def _redraw(detector: Any, count: int) -> None:
    before, family = _count(detector), family_of(detector)
    for layer in _layers(detector).values():
        outputs, old = len(layer.weight) // before * count, layer.weight
        layer.weight = nn.Parameter((0.01 * torch.randn(outputs, *old.shape[1:])).to(old))
        layer.bias = nn.Parameter(old.new_full((outputs,), _PRIOR * (family in _SIGMOIDS)))
        setattr(layer, "out_features" if old.ndim == 2 else "out_channels", outputs)
    if family != "FasterRCNN":
        setattr(detector.head.classification_head, _counter(detector), count)
