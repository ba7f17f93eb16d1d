"""Giving a network a new last layer, for other classes."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.preprocessing import Classes
from sparring.loading.detectors.torchvision_candidates import Candidates
from sparring.loading.detectors.torchvision_classes import renew_classes
from sparring.loading.hubs.hf_models import is_transformer
from sparring.loading.trial_runs import Probe
from sparring.loading.weights.state_dicts import State
from sparring.nets.capsules.layers import ClassCapsules, redraw_classes
from sparring.nets.detection.network import Detector, class_layer

Layer = nn.Linear | nn.Conv2d


def with_new_head(model: Model, classes: Classes, seed: int) -> tuple[Model, str]:
    """Replace the layer that makes the scores, in place: pass a `trainable_copy`.

    Returns the model for `classes`, and that layer's name within `model.network`. A single logit
    stays one for two classes. Distillation and auxiliary heads are replaced along with it.
    """
    network, probe = model.network, Probe.of(model)
    notes = tuple(note for note in model.notes if note[0] != "class-names-unused")
    for name, part in network.named_modules():
        if isinstance(part, Detector):
            with kept_random_state(seed % 2**32):
                part.classes = class_layer(len(classes)).to(part.edges.weight)
            return model.replaced(classes=classes, notes=notes), f"{name}.classes".lstrip(".")
        if isinstance(part, Candidates):
            with kept_random_state(seed % 2**32):
                classes, layer = renew_classes(part.detector, classes)
            return model.replaced(classes=classes, notes=notes), f"{name}.{layer}".lstrip(".")
        if isinstance(part, ClassCapsules) and len(part.weight) == len(model.classes):
            with kept_random_state(seed % 2**32):
                redraw_classes(part, len(classes))
            return model.replaced(classes=classes, notes=notes), name
    x = probe.images(2, model.preprocessing.shape)
    layers = {name: part for name, part in network.named_modules() if _could_be_head(part)}
    before, ran = _run_watching(network, layers, probe, x)
    old = before.shape[1]
    new = 1 if old == 1 and len(model.classes) == len(classes) == 2 else len(classes)
    if old < len(model.classes) and new > 1 and model.probabilities:
        raise InputError(
            f"'{model.name}' ends in one sigmoid, which cannot stand for {new} classes. "
            "Return its logits instead."
        )

    fitting = [name for name in ran if len(layers[name].weight) == old]  # the last to run first
    auxiliary = [
        name
        for name, layer in layers.items()
        if name not in ran and "aux" in name.lower() and len(layer.weight) == old
    ]
    # Two heads whose scores are averaged are the last two layers, and must change together.
    pair = [fitting[:2]] if len(fitting) > 1 and fitting[:2] == ran[:2] else []
    groups = [*([name] for name in fitting), *pair]
    # Only another width shows that no part of the old head is left.
    for width, names in itertools.product([new] if new != old else [old + 1, old], groups):
        heads = [layers[name] for name in (*names, *auxiliary)]
        kept = [(head, head.weight, head.bias) for head in heads]
        _redraw(heads, width, seed)
        if _has_new_scores(network, probe, x, before, width):
            _redraw(heads, new, seed)
            _tell_owners(network, names[0], old, classes.names[-new:])
            return model.replaced(classes=classes, notes=notes), names[0]
        for head, weight, bias in kept:
            _install(head, weight, bias)
    raise InputError(
        f"'{model.name}' has no last Linear or Conv2d layer that can be replaced to score "
        f"{len(classes)} classes. Build the network with {len(classes)} outputs yourself."
    )


def fit_head(network: nn.Module, state: State) -> None:
    """Resize the layers whose saved weights differ only in their number of outputs."""
    for name, layer in network.named_modules():
        saved = state.get(f"{name}.weight".removeprefix("."))
        if saved is None or not _could_be_head(layer):
            continue
        assert isinstance(layer, Layer)
        if saved.shape != layer.weight.shape and saved.shape[1:] == layer.weight.shape[1:]:
            _redraw([layer], len(saved), 0)


def _could_be_head(part: nn.Module) -> bool:
    is_full = isinstance(part, nn.Conv2d) and part.groups == 1
    # A weight that is computed, as under weight_norm, cannot be swapped.
    return (is_full or isinstance(part, nn.Linear)) and isinstance(part.weight, nn.Parameter)


def _run_watching(
    network: nn.Module, layers: dict[str, Any], probe: Probe, x: Tensor
) -> tuple[Tensor, list[str]]:
    """The scores, and the names of the layers that ran, the last first."""
    ran: list[str] = []
    names = {layer: name for name, layer in layers.items()}
    hooks = [
        layer.register_forward_hook(lambda layer, *_: ran.append(names[layer])) for layer in names
    ]
    try:
        return probe.run(network, x), list(dict.fromkeys(reversed(ran)))
    finally:
        for hook in hooks:
            hook.remove()


def _redraw(layers: Sequence[Layer], outputs: int, seed: int) -> None:
    """Weights on PyTorch's usual scale, drawn on the CPU so that every device gets the same."""
    generator = torch.Generator().manual_seed(seed % 2**63)
    for layer in layers:
        old = layer.weight
        bound = old[0].numel() ** -0.5
        weight = torch.empty(outputs, *old.shape[1:]).uniform_(-bound, bound, generator=generator)
        bias = None if layer.bias is None else nn.Parameter(old.new_zeros(outputs))
        _install(layer, nn.Parameter(weight.to(old)), bias)


def _install(layer: Any, weight: Tensor, bias: Tensor | None) -> None:
    """The layer object stays, so that a subclass keeps its own way of using the weights."""
    layer.weight, layer.bias = weight, bias
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(weight))


def _has_new_scores(network: nn.Module, probe: Probe, x: Tensor, old: Tensor, count: int) -> bool:
    try:
        scores = probe.run(network, x)
    except Exception:
        return False
    return scores.shape[1] == count and not torch.equal(scores, old)


def _tell_owners(network: nn.Module, head: str, old: int, labels: Sequence[str]) -> None:
    """Bring up to date what the modules around the head remember about its classes."""
    path = head.split(".")
    for depth in range(len(path)):
        owner: Any = network.get_submodule(".".join(path[:depth]))
        for counter in ("num_classes", "num_labels"):
            if vars(owner).get(counter) == old:
                setattr(owner, counter, len(labels))
        if isinstance(getattr(owner, "pretrained_cfg", None), dict):
            owner.pretrained_cfg.pop("label_descriptions", None)
            owner.pretrained_cfg.update(num_classes=len(labels), label_names=list(labels))
        if is_transformer(owner):
            owner.config.id2label = dict(enumerate(labels))
            owner.config.label2id = {label: index for index, label in enumerate(labels)}
