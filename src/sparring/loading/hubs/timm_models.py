"""`timm:NAME`, with the preprocessing and classes of its pretrained configuration."""

import math
import re
from collections.abc import Mapping
from statistics import fmean
from types import ModuleType
from typing import Any, cast

from torch import nn

from sparring.core.errors import InputError, Note, import_extra
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.loading.class_names import classes_from, imagenet_classes
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.hubs.downloads import commit_of_timm, fetching, unknown_name
from sparring.loading.options import LoadOptions
from sparring.loading.weights.checkpoints import Found, built_for, read_checkpoint


def open_timm(name: str, options: LoadOptions) -> Opened:
    timm = _timm()
    sized = {}
    if ":" not in name:  # otherwise hf-hub:REPO or local-dir:FOLDER
        tagged = timm.list_pretrained()
        if not timm.is_model(name) or ("." in name and name not in tagged):
            raise unknown_name("timm", name, tagged if "." in name else timm.list_models())
        usual = timm.get_pretrained_cfg(name)
        if usual and usual.fixed_input_size and options.size not in (None, usual.input_size[1:]):
            sized = {"img_size": options.size}  # timm resamples the position embeddings

    head = {"num_classes": 0} if options.task == "embed" else {}  # which leaves its own pooling
    if options.weights is None:
        with fetching(f"timm:{name}", "Check the connection, or give a file with --weights."):
            network = timm.create_model(name, pretrained=True, **head, **sized)
        stated = configuration_of_timm(network)
        return Found().opened(network, stated, options, revision=commit_of_timm(network))
    checkpoint = read_checkpoint(options.weights)
    inputs = {} if options.channels is None else {"in_chans": options.channels}

    def for_classes(count: int) -> Any:
        with fetching(f"timm:{name}", "Check the name and --channels."):
            return timm.create_model(name, num_classes=count, **inputs, **sized)

    try:
        network, _, found = built_for(checkpoint, for_classes, 1000)
        if head:
            cast(Any, network).reset_classifier(0)
    except InputError:
        if not (head or options.fits_head):
            raise
        network, _, found = built_for(checkpoint, for_classes, 0)  # the file has no head
    return found.opened(network, configuration_of_timm(network), options)


def name_of(network: nn.Module) -> str | None:
    """The name in timm's registry that a network was created under."""
    pretrained = getattr(network, "pretrained_cfg", None)
    if not isinstance(pretrained, dict) or not (name := pretrained.get("architecture")):
        return None
    tagged = f"{name}.{pretrained.get('tag')}"  # a tag can set the size that it is built for
    return tagged if tagged in _timm().list_pretrained() else str(name)


def require_registered(name: str) -> None:
    """Refuse the names through which timm reads a repository or a folder."""
    if not re.fullmatch(r"\w[\w.-]*", name) or not _timm().is_model(name):
        raise unknown_name("timm", name[:80], _timm().list_models())


def build(name: str, channels: int, outputs: int, size: tuple[int, int] | None) -> nn.Module:
    """The architecture alone, with random weights."""
    require_registered(name)
    network: nn.Module = _timm().create_model(
        name, pretrained=False, num_classes=outputs, in_chans=channels, img_size=size
    )
    return network


def backbone(name: str, channels: int, *, pretrained: bool) -> nn.Module:
    """A network that returns its features at each scale."""
    name = name.removeprefix("timm:")
    require_registered(name)
    with fetching(f"timm:{name}", "Check the connection, and choose a convolutional network."):
        network: nn.Module = _timm().create_model(
            name, pretrained=pretrained, features_only=True, in_chans=channels
        )
    if "NHWC" in str(getattr(network, "output_fmt", "")):
        raise InputError(f"timm:{name} has its channels last. Choose a convolutional backbone.")
    return network


def normalisation_of(
    network: object, channels: int
) -> tuple[list[float] | None, list[float] | None]:
    """The mean and std that a timm network was trained with; None for any other."""
    pretrained = getattr(network, "pretrained_cfg", None)
    if pretrained is None:
        return None, None
    mean, std = (list(pretrained[key]) for key in ("mean", "std"))
    return (mean, std) if len(mean) == channels else ([fmean(mean)], [fmean(std)])


def configuration_of_timm(network: Any) -> Configuration:
    settings = _timm().data.resolve_data_config({}, pretrained_cfg=network.pretrained_cfg)
    preprocessing, notes = timm_preprocessing(settings)
    classes = _classes(network.pretrained_cfg, getattr(network, "num_classes", None))
    task = "embed" if getattr(network, "num_classes", None) == 0 else None
    return Configuration(
        preprocessing, settings["mean"], settings["std"], classes, notes=notes, task=task
    )


def timm_preprocessing(settings: Mapping[str, Any]) -> tuple[Preprocessing, tuple[Note, ...]]:
    """The geometry of timm's `transforms_imagenet_eval`."""
    channels, height, width = settings["input_size"]
    scaled = (math.floor(height / settings["crop_pct"]), math.floor(width / settings["crop_pct"]))
    mode = settings.get("crop_mode", "center")
    resize = scaled if mode == "squash" else scaled[0] if height == width else None
    notes: tuple[Note, ...] = ()
    if mode == "border" or (resize is None and scaled != (height, width)):
        message = (
            "This model's own transform pads or crops images in a way that Sparring only "
            "approximates, with a centre crop. Bring images already at its size to avoid that."
        )
        notes = (("preprocessing-approximated", message),)
    return Preprocessing(channels, (height, width), resize, settings["interpolation"]), notes


def _classes(pretrained: Mapping[str, Any], count: int | None) -> Classes | None:
    labels = pretrained.get("label_names")
    if labels and len(labels) == count:
        descriptions = pretrained.get("label_descriptions")
        if isinstance(descriptions, Mapping):
            aliases = tuple((descriptions[x],) if x in descriptions else () for x in labels)
            return Classes(tuple(labels), aliases)
        return classes_from([str(label) for label in labels])
    if count != pretrained.get("num_classes"):
        return None  # a new head
    subset = _timm().data.infer_imagenet_subset({"num_classes": count})
    return imagenet_classes(subset) if subset else None


def _timm() -> ModuleType:
    return import_extra("timm", extra="timm", needed_for="A timm model")
