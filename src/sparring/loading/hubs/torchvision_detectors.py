"""`torchvision:NAME` for a detector, built as its weights show that it was."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field
from torch import nn

from sparring.core.errors import InputError
from sparring.loading.class_names import classes_from
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.detectors.torchvision_candidates import (
    Candidates,
    class_layers,
    classes_of,
    preprocessing_of,
    set_classes,
)
from sparring.loading.digests import digest_of_module
from sparring.loading.hubs.downloads import import_library
from sparring.loading.options import LoadOptions
from sparring.loading.weights.checkpoints import Checkpoint
from sparring.loading.weights.state_dicts import State, load_weights
from sparring.options.shared import LARGEST_SIDE

_COCO_OUTPUTS = 91
# Their published weights are for BatchNorm layers with no epsilon.
_WITHOUT_EPS = ("fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn")
_FULL_TAIL = 960  # channels at the end of a MobileNet backbone that was trained on ImageNet


class Settings(BaseModel):
    """What the weights do not show. None stands for the architecture's own."""

    size: tuple[int, int] | None = None
    eps: float | None = Field(None, ge=0, le=1)


def open_detector(
    name: str, published: Any, checkpoint: Checkpoint, options: LoadOptions
) -> Opened:
    settings = Settings.model_validate(options.saved_config or {"size": options.size})
    if options.weights is None and name in _WITHOUT_EPS:
        settings.eps = 0
    network = build(name, checkpoint.tensors, settings.model_dump())
    found = checkpoint.find(network)
    load_weights(network, found.state, found.source)
    detector, labels = network.detector, published.meta["categories"]
    classes = classes_of(detector)
    configuration = Configuration(
        preprocessing_of(detector, options),
        classes=classes_from(labels) if len(classes) == len(labels) else classes,
        normalises=True,
    )
    configuration = found.configure(configuration, network, options)
    return Opened(network.eval().to(options.device), digest_of_module(network), configuration)


def build(name: str, tensors: State, config: Mapping[str, Any]) -> Candidates:
    """With random weights. `tensors` may have any prefix to their names."""
    library = import_library("torchvision", extra="torchvision", needed_for="This model")
    settings = Settings.model_validate(config)
    detector = library.models.get_model(name, weights=None, weights_backbone=None)
    if name.startswith("ssdlite") and any(
        key.endswith("features.1.3.0.weight") and len(each) == _FULL_TAIL
        for key, each in tensors.items()
    ):
        _lengthen_tail(library.models, detector)

    layer_name, layer = next(iter(class_layers(detector).items()))
    count = len(classes_of(detector))
    for key, stored in tensors.items():
        if key.endswith(f"{layer_name}.weight") and stored.shape[1:] == layer.weight.shape[1:]:
            set_classes(detector, max(1, len(stored) * count // len(layer.weight)))
            break
    # From a trained backbone torchvision builds frozen BatchNorm layers, which count no batches.
    for path, part in list(detector.backbone.named_modules()):
        if isinstance(part, nn.BatchNorm2d) and not any(
            key.endswith(f"backbone.{path}.num_batches_tracked") for key in tensors
        ):
            eps = part.eps if settings.eps is None else settings.eps
            frozen = library.ops.FrozenBatchNorm2d(part.num_features, eps)
            detector.backbone.set_submodule(path, frozen)
    if settings.size is not None:
        transform, (height, width) = detector.transform, settings.size
        if not 0 < min(height, width) <= max(height, width) <= LARGEST_SIDE:
            raise InputError(f"A detector cannot take images of {height} x {width}. Check --size.")
        if transform.fixed_size is None:  # an SSD's anchors are for its one size
            transform.min_size, transform.max_size = (min(height, width),), max(height, width)
    network = Candidates(detector)
    network.built_as = name, settings.model_dump(mode="json", exclude_none=True)
    return network


def _lengthen_tail(models: Any, detector: Any) -> None:
    """As torchvision builds SSDlite on a backbone from ImageNet, which it would download."""
    ssdlite = models.detection.ssdlite

    def norm(channels: int) -> nn.Module:
        return nn.BatchNorm2d(channels, eps=0.001, momentum=0.03)

    backbone = ssdlite._mobilenet_extractor(models.mobilenet_v3_large(norm_layer=norm), 6, norm)
    widths = models.detection._utils.retrieve_out_channels(backbone, (320, 320))
    anchors = detector.anchor_generator.num_anchors_per_location()
    detector.backbone = backbone
    detector.head = ssdlite.SSDLiteHead(widths, anchors, _COCO_OUTPUTS, norm)
