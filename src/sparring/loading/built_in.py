"""The built-in networks by name, sized from the data."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import nn

from sparring.core.errors import InputError
from sparring.core.preprocessing import Preprocessing
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.hubs import timm_models
from sparring.loading.options import LoadOptions
from sparring.loading.weights.checkpoints import Found, built_for, read_checkpoint
from sparring.nets import CNN, CapsuleNet, Detector, ResNet, Segmenter, SmallCNN
from sparring.nets.capsules.network import options_of
from sparring.nets.standardising import Standardise, lighting_options

BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    "cnn-small": SmallCNN,
    "cnn": CNN,
    "resnet": ResNet,
    "capsules": CapsuleNet,
    "detector": Detector,
    "segmenter": Segmenter,
}

_SMALLEST_SIDE = 4  # the plain networks halve the image twice
_LONGEST_SIDE = 320  # for a detector, whose photographs are far larger than it needs
_Count = Annotated[int, Field(ge=1, le=1024)]


class _Options(BaseModel):
    """None leaves the choice to the network. The limits keep a slip from filling memory."""

    model_config = ConfigDict(extra="forbid")


class _Lighting(_Options):
    standardise: bool | None = None
    contrast: float | None = None


class _Capsules(_Lighting):
    iterations: Annotated[int, Field(ge=1, le=100)] | None = None
    features: _Count | None = None
    primary: _Count | None = None
    first: _Count | None = None
    second: _Count | None = None
    floor: float | None = None
    coordinates: bool | None = None
    affine: bool | None = None
    dropout: float | None = None
    aligned: bool | None = None
    decoder: bool | None = None


class _OnBackbone(_Options):
    backbone: str | None = None  # a name in timm


class _Detector(_OnBackbone):
    variance: bool | None = None


_OPTIONS: dict[str, type[_Options]] = {
    "cnn": _Lighting,
    "capsules": _Capsules,
    "detector": _Detector,
    "segmenter": _OnBackbone,
}


def is_built_in(spec: str) -> bool:
    """Some take options, as in `capsules:iterations=3,decoder=true`."""
    name, _, options = spec.partition(":")
    return spec in BUILT_IN or (name in _OPTIONS and "=" in options)


def task_of_built_in(spec: object) -> str | None:
    """Where that decides which of the data's labels the network is sized from."""
    is_named = isinstance(spec, str) and is_built_in(spec)
    return "segment" if is_named and str(spec).startswith("segmenter") else None


def build(
    name: str,
    preprocessing: Preprocessing,
    classes: int,
    config: Mapping[str, object],
    *,
    pretrained: bool = False,
) -> nn.Module:
    if min(preprocessing.size) < _SMALLEST_SIDE:
        raise InputError(
            f"'{name}' needs at least {_SMALLEST_SIDE} pixels a side. Use a larger --size."
        )
    sizes = {"channels": preprocessing.channels, "classes": classes, "size": preprocessing.size}
    chosen = _checked_options(name, config)
    if "backbone" in chosen:
        chosen["backbone"] = timm_models.backbone(
            chosen["backbone"], preprocessing.channels, pretrained=pretrained
        )
    return BUILT_IN[name](**sizes, **chosen)


def _checked_options(network: str, given: Mapping[str, object]) -> dict[str, Any]:
    if (kind := _OPTIONS.get(network)) is None:
        return {}
    try:
        return kind.model_validate(given).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])[:80]
        if name not in kind.model_fields:
            known = ", ".join(kind.model_fields)
            raise InputError(f"{network} has no option '{name}'. It has {known}.") from None
        raise InputError(f"The option '{name}' of {network}: {problem['msg']}.") from None


def config_of(network: nn.Module) -> dict[str, Any] | None:
    """The options that build it again."""
    if isinstance(network, Detector):
        return {
            "backbone": timm_models.name_of(network.backbone),
            "variance": network.spread is not None,
        }
    if isinstance(network, Segmenter):
        return {"backbone": timm_models.name_of(network.backbone)}
    if isinstance(network, CNN) and isinstance(network[0], Standardise):
        return lighting_options(network[0])
    return options_of(network) if isinstance(network, CapsuleNet) else None


def _reduced(size: tuple[int, int]) -> tuple[int, int]:
    height, width = (max(round(side * min(1, _LONGEST_SIDE / max(size))), 1) for side in size)
    return height, width


def open_built_in(spec: str, options: LoadOptions) -> Opened:
    name, _, named = spec.partition(":")
    pairs = (part.partition("=") for part in named.split(",") if part.strip())
    config = {**(options.saved_config or {}), **{k.strip(): v.strip() for k, _, v in pairs}}
    shape = options.data_shape
    channels = options.channels or (shape[0] if shape else None)
    size = options.size or (shape[1:] if shape else None)
    if channels is None or size is None:
        raise InputError(f"'{name}' is sized from the data. Give data, or --size and --channels.")
    detects = BUILT_IN[name] is Detector
    preprocessing = Preprocessing(
        channels, _reduced(size) if detects and not options.size else size
    )
    classes = options.classes or options.data_classes
    found = Found()
    fewest = 1 if detects or options.data_labels not in (None, "classes") else 2

    if options.weights is not None:
        network, count, found = built_for(
            read_checkpoint(options.weights),
            lambda count: build(name, preprocessing, count, config),
            len(classes) if classes else 2,
        )
        if classes is not None and len(classes) != count:
            classes = None  # the data has only some of the classes
    elif classes is None or len(classes) < fewest:
        raise InputError(
            f"'{name}' needs {'boxes' if detects else 'two or more classes'}. "
            "Give labelled data, or name the classes with --classes."
            + " To find boxes or patches, use `detector`."
            * (not detects)
        )
    else:
        network = build(name, preprocessing, len(classes), config, pretrained=True)
        message = (
            f"'{name}' has random weights, so its results say nothing about a trained model. "
            "Give it weights with --weights."
        )
        found = Found(notes=(("untrained-model", message),))

    mean, std = timm_models.normalisation_of(getattr(network, "backbone", None), channels)
    is_capsules, task = isinstance(network, CapsuleNet), task_of_built_in(spec)
    stated = Configuration(preprocessing, mean, std, classes, is_capsules, task=task)
    return found.opened(network, stated, options, sized_from_data=True)
