"""A mean and std that a checkpoint stores beside the network: applied, or else asked about."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.core.errors import InputError
from sparring.loading.configuration import Configuration
from sparring.loading.options import LoadOptions
from sparring.loading.trial_runs import Probe

_MEAN = re.compile(r"(?<![a-z])(mean|mu)(?=s?(?![a-z])[^.]*$)")
_SPREADS = ("std", "sigma", "stddev", "stdev", "sd")
_OF_IMAGES = re.compile(r"normali[sz]|preprocess|transform(?!er)|pixel|ima?ge?|input|rgb")
_OF_OTHERS = re.compile(
    r"running|loss|acc|metric|score|target|label|feat|latent|grad|time|history|noise|init|prior"
)
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Normaliser:
    names: tuple[str, ...]
    mean: list[float]
    std: list[float]
    is_layer: bool  # whether it is plainly a step of the saved model, and not just a record

    def equals(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> bool:
        return all(
            (len(one) == len(other) or 1 in (len(one), len(other)))
            and np.allclose(one, other, rtol=0, atol=1e-4)
            for one, other in ((self.mean, mean or [0]), (self.std, std or [1]))
        )


def normalisers_in(values: Mapping[str, Any]) -> tuple[Normaliser, ...]:
    """The means and stds that may be the images', among tensors and arrays by dotted name."""
    found, spelled = [], {name.lower(): name for name in values}
    for lower, name in spelled.items():
        if not _MEAN.search(lower) or _OF_OTHERS.search(".".join(lower.split(".")[-2:])):
            continue
        partners = (spelled.get(_MEAN.sub(word, lower)) for word in _SPREADS)
        names = (name, *[partner for partner in partners if partner][:1])
        mean, is_tensor = values[name], isinstance(values[name], Tensor)
        if not is_tensor and "mean" not in lower:  # settings named mu and sigma are of noise
            continue
        std = values[names[1]] if len(names) == 2 else np.ones(1)
        for_images = is_tensor and (mean.ndim > 2 or bool(_OF_IMAGES.search(lower)))
        mean, std = (each.flatten().tolist() for each in (mean, std))
        is_pair = len(names) == 2 and max(len(mean), len(std)) <= _MOST_CHANNELS
        if mean and std and min(std) > 0 and (is_pair or for_images):
            is_layer = is_pair and for_images and max(map(abs, mean + std)) <= 1.5
            found.append(Normaliser(names, mean, std, is_layer))
    return tuple(sorted(found, key=lambda each: (not each.is_layer, len(each.names[0]))))


def with_normaliser(
    stated: Configuration, found: Sequence[Normaliser], network: nn.Module, options: LoadOptions
) -> Configuration:
    """`stated` with the stored mean and std. Refuses where it is not sure that they apply."""
    if not found:
        return stated
    stored = found[0]
    rivals = [each for each in found if each.is_layer == stored.is_layer]
    agree = all(each.equals(stored.mean, stored.std) for each in rivals)
    where = f"The weights file stores a mean and std for the images ({', '.join(stored.names)})"
    is_given = options.mean is not None or options.std is not None
    if agree and stored.equals(stated.mean, stated.std) and not is_given:
        outcome = "The model is run with those values."
    elif options.mean is not None and options.std is not None:
        outcome = "--mean and --std are used in their place."
    elif agree and stored.is_layer and _takes_pixels_as_given(network, len(stored.mean), options):
        stated = replace(stated, mean=stored.mean, std=stored.std)
        outcome = "They are applied before the network, unless --mean or --std says otherwise."
    elif is_given:
        outcome = "The option that was given is used in their place."
    else:
        raise InputError(
            f"{where}, and nothing shows whether the network still needs them. If it does, give "
            f"{_flags(stored)}. If it normalises images itself, give --mean 0 --std 1."
        )
    note = ("stored-normalisation", f"{where}: {_flags(stored)}. {outcome}")
    return replace(stated, notes=(*stated.notes, note))


def _flags(stored: Normaliser) -> str:
    if max(len(stored.mean), len(stored.std)) > _MOST_CHANNELS:
        return "a factory that applies these values, which differ from pixel to pixel"
    scale = 255 if max(map(abs, stored.mean + stored.std)) > 1.5 else 1
    mean, std = (",".join(f"{v / scale:.6g}" for v in each) for each in (stored.mean, stored.std))
    return f"--mean {mean} --std {std}"


def _takes_pixels_as_given(network: nn.Module, channels: int, options: LoadOptions) -> bool:
    """Whether a flat grey image reaches the first layer with weights unchanged."""
    seen: list[Tensor] = []

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen.append(inputs[0])
        raise LookupError

    if isinstance(network, torch.jit.ScriptModule):  # it takes no hooks
        return False
    layers = [p for p in network.modules() if [*p.parameters()] and not [*p.children()]]
    hooks = [layer.register_forward_pre_hook(stop) for layer in layers]
    sizes = [options.size, options.data_shape and options.data_shape[1:], (224, 224), (32, 32)]
    for size in filter(None, sizes):
        if not seen:
            with suppress(Exception):
                Probe(None, None).run(network, torch.full((2, channels, *size), 0.375))
    for hook in hooks:
        hook.remove()
    return bool(seen) and set(seen[0].unique().tolist()) - {0} == {0.375}  # 0 is padding
