"""The loss that a model is meant to be trained with."""

from typing import Any, cast

from torch import Tensor

from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.outputs import as_scores
from sparring.nets import CapsuleNet, Detector, spread_loss, spread_margin
from sparring.nets.capsules.inspection import gives_activations
from sparring.nets.capsules.loss import reconstruction_error
from sparring.nets.detection.loss import detection_loss
from sparring.tasks.task import Task


def require_own_loss(model: Model, recipe: object) -> None:
    """A built-in recipe needs the task's loss, or a built-in network that has its own."""
    has_loss = type(model.task).loss is not Task.loss or isinstance(model.network, Detector)
    has_loss |= getattr(model.network, "has_own_loss", False)
    if isinstance(recipe, str) and not has_loss:
        raise InputError(
            f"The loss of {model.name} is not known, so the {recipe} recipe cannot train it. "
            "Train `detector`, give your task a `loss`, or pass a recipe of your own."
        )


def own_loss(model: Model, x: Tensor, y: Tensor, done: float) -> Tensor:
    """The mean over the rows. `done` is the share of the run that is behind."""
    network: Any = model.network
    if getattr(network, "has_own_loss", False):  # a library's detector
        return cast(Tensor, network.loss(model.normalised(x), y))
    return scores_and_loss(model, x, y, done)[1]


def scores_and_loss(model: Model, x: Tensor, y: Tensor, done: float) -> tuple[Tensor, Tensor]:
    """The task's loss, unless the network is a built-in one with a loss of its own."""
    network = model.network
    if isinstance(network, Detector):
        dense, variances = model(x), network.spread is not None
        return dense, detection_loss(dense, network.centres(x), y, variances=variances).mean()
    if isinstance(network, CapsuleNet) and network.decoder is not None and network.training:
        capsules = network.class_capsules(model.normalised(x))
        error = reconstruction_error(network.reconstruct(capsules, y), x).mean()
        loss = spread_loss(capsules.activation, y, spread_margin(done)) + error
        return as_scores(capsules.activation, probabilities=True), loss
    scores = model(x)
    if gives_activations(model):
        return scores, spread_loss(scores.exp(), y, spread_margin(done))
    losses = model.task.loss(scores, y)
    assert losses is not None
    return scores, losses.mean()
