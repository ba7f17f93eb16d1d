"""A model's way into training, as a private copy, and out of it, under a new identity."""

import torch

from sparring.core.copies import private_copy, widen
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.modes import in_mode, set_mode
from sparring.loading.detectors.torchvision_candidates import Candidates
from sparring.loading.digests import digest_of_module
from sparring.loading.graphs.fixed_batch import InGroups
from sparring.loading.graphs.input_layout import Fed
from sparring.loading.saved.architectures import find_blueprint, own_network


def require_trainable(model: Model) -> None:
    if model.untrainable is not None:
        raise InputError(model.untrainable)
    if model.remote:
        raise InputError(f"'{model.name}' is a service, which cannot be trained. Name a network.")
    if model.quantised:
        raise InputError(
            f"'{model.name}' is quantised, so it cannot be trained. Train the float network that "
            "it was made from, and quantise that again."
        )
    graphs = (Fed, InGroups, torch.jit.ScriptModule)
    if model.original is not None or isinstance(own_network(model), graphs):
        raise InputError(
            f"'{model.name}' is a stored graph (ONNX, .pt2 or TorchScript), which cannot be "
            "trained. Name the network that it was made from: FILE.py:factory --weights FILE."
        )
    if not any(p.is_floating_point() for p in model.network.parameters()):
        raise InputError(
            f"'{model.name}' has no parameters to train. Give a module that holds its layers as "
            "attributes, and is not quantised."
        )


def is_trainable(model: Model) -> bool:
    try:
        require_trainable(model)
    except InputError:
        return False
    return True


def trainable_copy(model: Model) -> Model:
    """A deep copy in training mode, with half-precision weights widened to float32.

    Frozen parameters stay frozen, unless all are: that is a model prepared for inference.
    """
    require_trainable(model)
    with torch.inference_mode(False):
        network = widen(private_copy(model.network))
        parameters = [p for p in network.parameters() if p.is_floating_point()]
        if not any(p.requires_grad for p in parameters):
            for parameter in parameters:
                parameter.requires_grad_()
        own, shape = own_network(model), model.preprocessing
        shape = own.in_training(shape) if isinstance(own, Candidates) else shape
        trainee = model.replaced(network=network, preprocessing=shape)
        set_mode(trainee, True)
        return trainee


def renewed(model: Model, name: str) -> Model:
    """The same network under `name`, with the digest that its saved folder opens with."""
    with in_mode(model, False):
        _, digest = find_blueprint(model) or (None, digest_of_module(model.network))
    notes = tuple(note for note in model.notes if note[0] != "untrained-model")
    return model.replaced(name=name, digest=digest, probe_passes=0, notes=notes)
