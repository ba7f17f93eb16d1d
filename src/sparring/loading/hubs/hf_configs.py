"""A transformers network to its configuration as plain JSON, and back without the network."""

import importlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from sparring.core.errors import InputError
from sparring.loading.hubs.hf_encoders import is_encoder
from sparring.loading.hubs.hf_models import (
    DETECTS,
    blank_network,
    encoder_class,
    head_of,
    quiet_transformers,
)
from sparring.loading.hubs.timm_models import require_registered

_NO_POOLER = "without_pooler"
# Through these, a configuration names code, kernels, files or repositories to fetch.
_IGNORED_KEYS = ("auto_map", "custom_pipelines", "backbone", "model_args", "name_or_path")
_IGNORED_WORDS = (
    "implementation",
    "kernels",
    "kernel_config",
    "quantization",
    "pretrained_backbone",
)


def describe(network: Any) -> tuple[str, dict[str, Any]]:
    """The network's model type and configuration."""
    fields = _inert(json.loads(json.dumps(network.config.to_dict(), default=str)))
    if getattr(network, "pooler", True) is None:
        fields[_NO_POOLER] = True
    # Some model types have two classifiers, and this key chooses between them.
    return network.config.model_type, fields | {"architectures": [type(network).__name__]}


def build(model_type: str, fields: Mapping[str, Any]) -> nn.Module:
    """The network that `describe` described, with random weights."""
    with quiet_transformers() as transformers, _offline():
        head = head_of(names := list(map(str, fields.get("architectures") or ())))
        if model_type not in transformers.CONFIG_MAPPING or head == DETECTS:
            raise InputError(
                "transformers has no image classifier, encoder or segmenter of the type "
                f"'{model_type[:80]}'. Upgrade transformers."
            )
        kind = getattr(transformers, f"AutoModel{head}")
        kind = encoder_class(transformers, names) if is_encoder(names) else kind
        fields = _inert(fields)
        _check_timm_names(fields)
        config = transformers.CONFIG_MAPPING[model_type].from_dict(fields)
        network: nn.Module = blank_network(kind, config, dtype=torch.float32)
        if fields.get(_NO_POOLER):
            network.pooler = None  # type: ignore[assignment]
    return network


def _inert(value: Any) -> Any:
    if isinstance(value, list):
        return [_inert(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    return {
        key: item if key in ("id2label", "label2id") else _inert(item)
        for key, item in value.items()
        if not key.startswith("_")
        and key not in _IGNORED_KEYS
        and not any(word in key for word in _IGNORED_WORDS)
    }


def _check_timm_names(fields: Mapping[str, Any]) -> None:
    """A wrapped timm model hands its `architecture` to timm, which would follow a path."""
    for key, value in fields.items():
        if key == "architecture":
            require_registered(str(value))
        elif isinstance(value, Mapping) and key != "label2id":
            _check_timm_names(value)


@contextmanager
def _offline() -> Iterator[None]:
    """Some configurations fetch their defaults. The hub's client reads this at each request."""
    constants: Any = importlib.import_module("huggingface_hub.constants")
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before
