"""Training for proofs: the loss of `certified`, and how it and `noise` are measured."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves

from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.modes import acts_on_mode
from sparring.options.training import TrainSettings
from sparring.proofs.intervals import Intervals
from sparring.proofs.lowering import lowered
from sparring.proofs.randomised import noisy
from sparring.proofs.tracing import Trace, Unsupported, trace
from sparring.tasks.classification import predict
from sparring.threats import Ball
from sparring.training.losses import own_loss
from sparring.training.recipe import Step

_GROWTH = 0.5  # the share of the run over which the ball grows
_EARLY_CLEAN_SHARE = 0.5  # it fades as the ball grows
_AUDIT_DRAWS = 500  # enough for a radius of two sigmas


class ProofMetric(NamedTuple):
    """What a recipe's weights are chosen by, in place of PGD."""

    field: str  # of `Check`
    words: str  # completes "images that ..."
    passes: Callable[[Model, Tensor, Tensor, Tensor], Tensor]  # from images, labels and keys
    warm_up: float  # the share of the run in which it says little


def certified_loss(model: Model, ball: Ball, clean_share: float) -> Callable[[Step], Tensor]:
    """Cross-entropy on the least leads that intervals allow, as the ball grows from a point."""
    try:
        traced = trace(model)
        lowered(traced, torch.float32)
    except Unsupported as reason:
        raise InputError(
            f"The certified recipe cannot bound this model, as {reason}. Choose a network such as "
            "cnn-small, or --recipe noise."
        ) from None
    _require_traced_weights(model, traced)
    has_statistics = any(isinstance(part, _BatchNorm) for part in model.modules())

    def loss(step: Step) -> Tensor:
        grown = min(1.0, step.done / _GROWTH)
        eps = ball.eps * grown**2 * (3 - 2 * grown)  # gently at both ends
        network = lowered(traced, torch.float32, step.x)
        intervals = Intervals.around(network, step.x, replace(ball, eps=eps), rounded=False)
        value = F.cross_entropy(-intervals.leads(step.y).float(), step.y)
        share = clean_share + (1 - clean_share) * _EARLY_CLEAN_SHARE * (1 - grown)
        if share or has_statistics:  # BatchNorm gathers them only in the model's own pass
            return value.lerp(own_loss(model, step.x, step.y, step.done), share)
        return value

    return loss


def _require_traced_weights(model: Model, traced: Trace) -> None:
    """A weight that `eval()` folds into another is not in the trace, so no bound would train it."""
    held = set(map(id, tree_leaves([call.arguments for call in traced.calls])))
    for part in filter(acts_on_mode, model.modules()):
        for name, weight in part.named_parameters():
            if weight.requires_grad and id(weight) not in held:
                raise InputError(
                    f"The certified recipe cannot train '{name}', which {type(part).__name__} does "
                    "not use after eval(). Merge such adapters for good, or use --recipe noise."
                )


def proof_metric_for(settings: TrainSettings) -> ProofMetric | None:
    def under_noise(model: Model, x: Tensor, y: Tensor, keys: Tensor) -> Tensor:
        return predict(model(noisy(x, settings.smooth or 0.0, keys))) == y

    def by_intervals(model: Model, x: Tensor, y: Tensor, keys: Tensor) -> Tensor:
        network, ball = lowered(trace(model), torch.float32), Ball(settings.norm, settings.eps)
        leads = Intervals.around(network, x, ball, rounded=False).leads(y)
        return (leads > 0).sum(1) == leads.shape[1] - 1

    if settings.recipe == "certified":
        return ProofMetric("certified", "intervals prove robust", by_intervals, _GROWTH)
    if settings.recipe == "noise":
        return ProofMetric("under_noise", "are right under noise", under_noise, 0.2)
    return None


def proofs_to_audit(settings: TrainSettings) -> dict[str, Any]:
    """Keywords for the audits before and after a training."""
    draws = None if settings.smooth is None else _AUDIT_DRAWS
    return {"certify": settings.certify, "smooth": settings.smooth, "smooth_draws": draws}
