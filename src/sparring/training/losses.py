"""The loss that a classifier is meant to be trained with."""

import torch.nn.functional as F
from torch import Tensor

from sparring.core.model import Model
from sparring.core.outputs import as_scores
from sparring.nets import CapsuleNet, spread_loss, spread_margin
from sparring.nets.capsules.inspection import gives_activations
from sparring.nets.capsules.loss import reconstruction_error


def own_loss(model: Model, x: Tensor, y: Tensor, done: float) -> Tensor:
    """The mean over the rows. `done` is the share of the run that is behind."""
    return scores_and_loss(model, x, y, done)[1]


def scores_and_loss(model: Model, x: Tensor, y: Tensor, done: float) -> tuple[Tensor, Tensor]:
    """Cross-entropy; for capsules the spread loss, and in training their decoder's error too."""
    network = model.network
    if isinstance(network, CapsuleNet) and network.decoder is not None and network.training:
        capsules = network.class_capsules(model.normalised(x))
        error = reconstruction_error(network.reconstruct(capsules, y), x).mean()
        loss = spread_loss(capsules.activation, y, spread_margin(done)) + error
        return as_scores(capsules.activation, probabilities=True), loss
    scores = model(x)
    if gives_activations(model):
        return scores, spread_loss(scores.exp(), y, spread_margin(done))
    return scores, F.cross_entropy(scores, y)
