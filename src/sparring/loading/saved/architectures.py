"""How to build a network again from data alone: a name, and a few plain settings.

A blueprint comes out of a folder that anyone may have written, so it can only choose among the
built-in networks and the architectures of installed libraries. It never downloads anything.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, Field, JsonValue
from torch import Tensor, nn

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError, import_extra
from sparring.core.model import Model, dtype_of
from sparring.core.modes import in_mode
from sparring.core.preprocessing import Preprocessing
from sparring.loading import built_in
from sparring.loading.configuration import Side
from sparring.loading.detectors.heads import Decoded
from sparring.loading.detectors.torchvision_candidates import Candidates
from sparring.loading.digests import digest_of_module
from sparring.loading.hubs import hf_configs, timm_models, torchvision_models
from sparring.loading.hubs.downloads import fetching
from sparring.loading.hubs.hf_models import at_size, is_transformer
from sparring.loading.saved import layers
from sparring.loading.trial_runs import Probe, agree
from sparring.loading.weights.checkpoints import Checkpoint, Found
from sparring.loading.weights.state_dicts import State
from sparring.loading.wrappers import BlueFirst, Interleaved

DETECTOR = "torchvision:detector"  # whose config lists its layers
_LIBRARIES = ("torch", "timm", "torchvision", "transformers", "sparring")


class Blueprint(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # A built-in name, timm:NAME, torchvision:NAME or hf:MODEL_TYPE. None for the user's own code.
    architecture: str | None
    outputs: int | None = Field(None, ge=1)  # by default, one for each class
    image_size: tuple[Side, Side] | None = None  # for a network that is built for one size
    config: dict[str, JsonValue] | None = None  # of a built-in network, or a transformers model
    blue_first: bool = False


def own_network(model: Model) -> nn.Module:
    """The network as its author's class defines it, which is where the weights get their names."""
    network = model.network
    while isinstance(network, BlueFirst | Interleaved | Decoded):
        network = network.network
    return network


def own_state(model: Model) -> State:
    """Dense copies on the CPU, as safetensors takes neither tied nor channels-last tensors.

    They are those of training mode, in which no adapter is merged.
    """
    with in_mode(model.network, True):
        return {
            key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for key, value in own_network(model).state_dict().items()
            if isinstance(value, Tensor)
        }


def build(
    blueprint: Blueprint, preprocessing: Preprocessing, classes: int, checkpoint: Checkpoint
) -> tuple[nn.Module, Found]:
    """The network with its weights loaded, in evaluation mode."""
    source = checkpoint.source
    architecture, outputs = blueprint.architecture or "", blueprint.outputs or classes
    library, _, name = architecture.partition(":")
    with fetching(str(source), f"It may need another version of {library}."):
        if architecture in built_in.BUILT_IN:
            network = built_in.build(architecture, preprocessing, outputs, blueprint.config or {})
        elif library == "timm":
            outputs *= (blueprint.config or {}).get("head") is not False
            network = timm_models.build(name, preprocessing.channels, outputs, blueprint.image_size)
        elif architecture == DETECTOR:
            import_extra("torchvision", extra="torchvision", needed_for="This model")
            network = Candidates(layers.rebuilt(blueprint.config))
        elif library == "torchvision":
            side = (blueprint.image_size or preprocessing.size)[0]
            network = torchvision_models.build(name, outputs, checkpoint.tensors, side)
        elif library == "hf":
            network = at_size(hf_configs.build(name, blueprint.config or {}), blueprint.image_size)
        else:
            raise InputError(
                f"The folder of '{source}' names the architecture '{architecture[:80]}', which is "
                f"not built in ({', '.join(built_in.BUILT_IN)}) and not a library's. "
                "Name the network as MODEL, and give it --weights."
            )
    found = checkpoint.load_into(network)
    return (BlueFirst(network) if blueprint.blue_first else network).eval(), found


def find_blueprint(model: Model) -> tuple[Blueprint, str] | None:
    """A blueprint that gives back `model`, and the digest of what it builds.

    A library's network may have been altered since it was built, so each guess is built and run.
    """
    network = own_network(model)
    if any(type(part).__module__.partition(".")[0] not in _LIBRARIES for part in network.modules()):
        return None
    probe = Probe.of(model)
    x = probe.images(3, model.preprocessing.shape)
    expected, stored = probe.run(model.network, x), Checkpoint(model.name, own_state(model))
    outputs = None if expected.ndim > 2 else expected.shape[1]
    shared = {"outputs": outputs, "blue_first": isinstance(model.network, BlueFirst)}
    with (
        redirect_stdout(sys.stderr),
        warnings.catch_warnings(action="ignore"),
        kept_random_state(0),
    ):
        for guess in _guesses(network, model.preprocessing):
            blueprint = guess.model_copy(update=shared)
            with suppress(Exception):
                built, _ = build(blueprint, model.preprocessing, len(model.classes), stored)
                digest = digest_of_module(built)  # before a pass can fill the network's caches
                if agree(probe.run(built, x), expected, dtype_of(network)):
                    return blueprint, digest
    return None


def _guesses(network: nn.Module, preprocessing: Preprocessing) -> Iterator[Blueprint]:
    for name, kind in built_in.BUILT_IN.items():
        if type(network) is kind:
            yield Blueprint(architecture=name, config=built_in.config_of(network))
    if is_transformer(network):
        model_type, config = hf_configs.describe(network)
        size = preprocessing.size if "forward" in vars(network) else None  # see `at_size`
        yield Blueprint(architecture=f"hf:{model_type}", config=config, image_size=size)
    elif isinstance(network, Candidates):
        with suppress(TypeError):  # it has a part of the user's own
            yield Blueprint(architecture=DETECTOR, config=layers.described(network.detector))
    elif known := timm_models.name_of(network):
        bare: Any = {"head": False} if getattr(network, "num_classes", None) == 0 else None
        yield Blueprint(architecture=f"timm:{known}", config=bare)
        yield Blueprint(architecture=f"timm:{known}", config=bare, image_size=preprocessing.size)
    elif known := torchvision_models.name_of(network):
        yield Blueprint(architecture=f"torchvision:{known}")
