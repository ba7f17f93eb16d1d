"""`torchvision:NAME` or `torchvision:NAME.WEIGHTS`, with the transform of those weights."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from torch import nn

from sparring.core.errors import InputError, import_extra
from sparring.core.preprocessing import Preprocessing
from sparring.loading.class_names import classes_from
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.hubs.downloads import fetching, unknown_name
from sparring.loading.hubs.torchvision_detectors import open_detector
from sparring.loading.options import LoadOptions
from sparring.loading.weights.checkpoints import Checkpoint, built_for, read_checkpoint

_NAME_KEPT_AS = "_sparring_architecture"
# The published DenseNet files say `norm.1` where the network says `norm1`.
_OLD_DENSENET_KEY = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12])")


def open_torchvision(spec: str, options: LoadOptions) -> Opened:
    name, _, tag = spec.partition(".")
    published = _published_weights(_models(), name.lower(), tag)
    if options.weights is not None:
        checkpoint = read_checkpoint(options.weights)
    else:
        mend = f"Download {published.url} where it can be reached, and give it as --weights."
        with fetching(f"torchvision:{spec}", mend):
            state = published.get_state_dict(progress=False, check_hash=True, weights_only=True)
        checkpoint = Checkpoint(published.url, state)
    if name.lower() in _models().list_models(_models().detection):
        return open_detector(name.lower(), published, checkpoint, options)
    state = {_OLD_DENSENET_KEY.sub(r"\1\2", key): t for key, t in checkpoint.tensors.items()}

    transform, labels = published.transforms(), published.meta["categories"]
    segments = not hasattr(transform, "crop_size")
    side = (transform.resize_size if segments else transform.crop_size)[0]

    def for_classes(count: int) -> nn.Module:
        with fetching(f"torchvision:{spec}", "Check --size."):
            return build(name.lower(), count, state, (options.size or (side, side))[0])

    network, count, found = built_for(replace(checkpoint, tensors=state), for_classes, len(labels))
    if options.task == "embed":
        _cut_head(network, spec)
    configuration = Configuration(
        Preprocessing(3, (side, side), transform.resize_size[0], transform.interpolation.value),
        transform.mean,
        transform.std,
        classes_from(labels) if count == len(labels) else None,
    )
    if segments:  # it takes any size, and its published weights a shorter side of `side`
        height, width = options.data_shape[1:] if options.data_shape else (side, side)
        scale = side / min(height, width) if count == len(labels) else 1
        whole = Preprocessing(3, (int(height * scale + 1e-6), int(width * scale + 1e-6)))
        configuration = replace(configuration, preprocessing=whole, task="segment")
    return found.opened(network, configuration, options)


def build(name: str, outputs: int, names: Collection[str], side: int) -> nn.Module:
    """The architecture for weights of these names, with random weights."""
    models = _models()
    known = models.list_models(models) + models.list_models(models.segmentation)
    if name not in known:  # others would download a backbone
        raise unknown_name("torchvision", name, known)
    settings = settings_for(name, names, side)
    network: nn.Module = models.get_model(name, weights=None, num_classes=outputs, **settings)
    setattr(network, _NAME_KEPT_AS, name)
    return network


def _cut_head(network: nn.Module, spec: str) -> None:
    """What is left gives the pooled features."""
    if not (names := [name for name, part in network.named_modules() if type(part) is nn.Linear]):
        raise InputError(f"torchvision:{spec} ends in no linear layer to take off. Choose another.")
    network.set_submodule(names[-1], nn.Identity())


def name_of(network: nn.Module) -> str | None:
    """The name that `build` made a network under. torchvision itself keeps none."""
    return getattr(network, _NAME_KEPT_AS, None)


def _models() -> Any:
    return import_extra("torchvision.models", extra="torchvision", needed_for="This model")


def _published_weights(models: Any, name: str, tag: str) -> Any:
    kinds = (models, models.detection, models.segmentation)
    if name not in (known := [each for kind in kinds for each in models.list_models(kind)]):
        raise unknown_name("torchvision", name, known)
    choices = models.get_model_weights(name).__members__
    if (published := choices.get(tag.upper() or "DEFAULT")) is None:
        raise InputError(f"torchvision:{name} has no weights '{tag}'. Use {', '.join(choices)}.")
    return published


def settings_for(name: str, names: Collection[str], side: int) -> dict[str, object]:
    """What torchvision sets itself when it builds a network for its published weights."""
    if name in ("googlenet", "inception_v3"):
        has_aux = any(re.search(r"(^|\.)(AuxLogits|aux[12])\.", key) for key in names)
        return {"transform_input": True, "init_weights": False, "aux_logits": has_aux}
    if name in _models().list_models(_models().segmentation):
        has_aux = any("aux_classifier." in key for key in names)
        return {"weights_backbone": None, "aux_loss": has_aux}
    return {"image_size": side} if name.startswith("vit_") else {}
