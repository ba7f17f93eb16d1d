"""Telling logits from probabilities."""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sparring.core.errors import InputError, Note
from sparring.core.outputs import last_step, sums_to_one
from sparring.loading.trial_runs import Fit, Probe
from sparring.nets.capsules.inspection import has_class_capsules

# The starts of autograd's names for affine layers.
_AFFINE = ("Addmm", "Mm", "Mv", "Bmm", "Convolution", "AddBackward", "Sum", "Mean")


class Reading(NamedTuple):
    probabilities: bool
    sigmoids: bool = False  # several, which do not sum to 1
    notes: tuple[Note, ...] = ()  # where it had to be guessed


def reading_of_scores(network: nn.Module, fit: Fit, probe: Probe) -> Reading:
    output = fit.output[:, None] if fit.output.ndim == 3 else fit.output  # a map of one score
    output, columns = output.movedim(1, -1).flatten(0, -2), output.shape[1]
    if columns == 0 or (columns == 1 and not output.is_floating_point()):
        raise InputError(
            "The model returns a class index or nothing, not scores. Return N x classes scores."
        )
    if not _within_unit(output):
        return Reading(False)
    if sums_to_one(output) or _keeps_only_the_top(output):
        return Reading(True)

    # Small logits also lie in [0, 1], so ask what computed them.
    x, step, extreme = probe.images(2, fit.shape), "", output
    with suppress(Exception):
        step = last_step(probe.run(network, x, gradient=True))
    if step.startswith("Softmax") or (columns == 1 and step.startswith("Sigmoid")):
        return Reading(True)
    if step.startswith("Sigmoid") and has_class_capsules(network):
        return Reading(True)  # each says whether its class is there, and the highest wins
    if step.startswith("Sigmoid"):
        return Reading(True, sigmoids=True)
    if step.startswith(_AFFINE) or (step and columns > 1) or not output.isfinite().any():
        return Reading(False)

    # No answer there. Logits leave [0, 1] on images far outside the range of pixels.
    with suppress(Exception):
        extreme = probe.run(fit.module, torch.cat([x * 1e3, x * -1e3]))
    if not _within_unit(extreme):
        return Reading(False)
    if columns == 1:
        message = (
            "The model's one output stayed within [0, 1] on every trial image, so it is read as "
            "the probability of the second class. If it is a logit, return two columns."
        )
        return Reading(True, notes=(("output-read-as-probability", message),))
    if ((output.sum(1) - 1).abs() > 0.1).any():
        return Reading(True, sigmoids=True)
    return Reading(True)  # rounded probabilities


def _within_unit(output: Tensor) -> bool:
    return not bool(((output < 0) | (output > 1)).any())


def _keeps_only_the_top(output: Tensor) -> bool:
    """Whether these may be probabilities, of which all but the highest few were zeroed."""
    total = output.float().sum(1)
    return bool(((output == 0).any(1) & (total > 0) & (total < 1.01)).all())
