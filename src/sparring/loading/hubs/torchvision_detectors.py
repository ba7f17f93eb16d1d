"""`torchvision:NAME` for a detector, built as its weights show that it was."""

from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from sparring.core.errors import import_extra
from sparring.loading.class_names import classes_from
from sparring.loading.configuration import Opened
from sparring.loading.detectors.torchvision_candidates import Candidates, configuration_of
from sparring.loading.detectors.torchvision_classes import fit_classes
from sparring.loading.hubs.downloads import fetching
from sparring.loading.options import LoadOptions
from sparring.loading.saved.layers import rebuilt
from sparring.loading.weights.checkpoints import Checkpoint
from sparring.loading.weights.state_dicts import State

# Their published weights are for BatchNorm layers with no epsilon.
_WITHOUT_EPS = ("fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn")
_FULL_TAIL = 960  # channels at the end of a MobileNet backbone that was trained on ImageNet


def open_detector(name: str, published: Any, stored: Checkpoint, options: LoadOptions) -> Opened:
    with fetching(f"torchvision:{name}", "Check --weights."):
        if options.saved_config:  # it was trained here, and its folder has all of its settings
            detector = rebuilt(options.saved_config)
        else:
            detector = _built(name, stored.tensors, options)
    network = Candidates(detector)
    stated, labels = configuration_of(detector, options), published.meta["categories"]
    if len(stated.classes or ()) == len(labels):
        stated = replace(stated, classes=classes_from(labels))
    return stored.load_into(network).opened(network, stated, options)


def _built(name: str, tensors: State, options: LoadOptions) -> nn.Module:
    """With random weights. `tensors` may have any prefix to their names."""
    library = import_extra("torchvision", extra="torchvision", needed_for="This model")
    detector: Any = library.models.get_model(name, weights=None, weights_backbone=None)
    tails = [len(each) for key, each in tensors.items() if key.endswith("features.1.3.0.weight")]
    if name.startswith("ssdlite") and _FULL_TAIL in tails:
        _lengthen_tail(library.models, detector)
    fit_classes(detector, tensors)
    # On a trained backbone torchvision freezes the BatchNorm layers, which then count no batches.
    counting = {key.partition("backbone.")[2] for key in tensors}
    for path, part in list(detector.backbone.named_modules()):
        if isinstance(part, nn.BatchNorm2d) and f"{path}.num_batches_tracked" not in counting:
            eps = 0 if options.weights is None and name in _WITHOUT_EPS else 1e-5
            frozen = library.ops.FrozenBatchNorm2d(part.num_features, eps)
            detector.backbone.set_submodule(path, frozen)
    transform = detector.transform
    if options.size is not None and transform.fixed_size is None:  # an SSD has one size
        transform.min_size, transform.max_size = (min(options.size),), max(options.size)
    return detector  # type: ignore[no-any-return]


def _lengthen_tail(models: Any, detector: Any) -> None:
    """As torchvision builds SSDlite on a backbone from ImageNet, which it would download."""
    ssdlite, norm = models.detection.ssdlite, partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    backbone = ssdlite._mobilenet_extractor(models.mobilenet_v3_large(norm_layer=norm), 6, norm)
    widths = models.detection._utils.retrieve_out_channels(backbone, (320, 320))
    anchors = detector.anchor_generator.num_anchors_per_location()
    classes = detector.head.classification_head.num_columns
    detector.backbone, detector.head = backbone, ssdlite.SSDLiteHead(widths, anchors, classes, norm)
