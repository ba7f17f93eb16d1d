"""Telling logits from probabilities, and refusing outputs that name no single class."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from sparring.core.errors import InputError, Note
from sparring.core.outputs import last_step, sums_to_one
from sparring.loading.trial_runs import Fit, Probe
from sparring.nets.capsules.inspection import has_class_capsules

# The starts of autograd's names for affine layers.
_AFFINE = ("Addmm", "Mm", "Mv", "Bmm", "Convolution", "AddBackward", "Sum", "Mean")


def multi_label_error(evidence: str) -> InputError:
    return InputError(
        f"This is a multi-label model: {evidence}. Only classifiers that choose one class can be "
        "audited. If it does choose one, return its logits."
    )


def returns_probabilities(network: nn.Module, fit: Fit, probe: Probe) -> tuple[bool, list[Note]]:
    """Whether the scores are probabilities, with a note where that had to be guessed."""
    output, columns = fit.output, fit.output.shape[1]
    if columns == 0 or (columns == 1 and not output.is_floating_point()):
        raise InputError(
            "The model returns a class index or nothing, not scores. Return N x classes scores."
        )
    if not _within_unit(output):
        return False, []
    if sums_to_one(output) or _keeps_only_the_top(output):
        return True, []

    # Small logits also lie in [0, 1], so ask what computed them.
    x, step, extreme = probe.images(2, fit.shape), "", output
    with suppress(Exception):
        step = last_step(probe.run(network, x, gradient=True))
    if step.startswith("Softmax") or (columns == 1 and step.startswith("Sigmoid")):
        return True, []
    if step.startswith("Sigmoid") and has_class_capsules(network):
        return True, []  # each is the probability that its class is there, and the highest wins
    if step.startswith("Sigmoid"):
        raise multi_label_error(f"its {columns} outputs are sigmoids that do not sum to 1")
    if step.startswith(_AFFINE) or (step and columns > 1) or not output.isfinite().any():
        return False, []

    # No answer there. Logits leave [0, 1] on images far outside the range of pixels.
    with suppress(Exception):
        extreme = probe.run(fit.module, torch.cat([x * 1e3, x * -1e3]))
    if not _within_unit(extreme):
        return False, []
    if columns == 1:
        message = (
            "The model's one output stayed within [0, 1] on every trial image, so it is read as "
            "the probability of the second class. If it is a logit, return two columns."
        )
        return True, [("output-read-as-probability", message)]
    if ((output.sum(1) - 1).abs() > 0.1).any():
        raise multi_label_error(f"its {columns} outputs stay within [0, 1] and do not sum to 1")
    return True, []  # rounded probabilities


def _within_unit(output: Tensor) -> bool:
    return not bool(((output < 0) | (output > 1)).any())


def _keeps_only_the_top(output: Tensor) -> bool:
    """Whether these may be probabilities, of which all but the highest few were zeroed."""
    total = output.float().sum(1)
    return bool(((output == 0).any(1) & (total > 0) & (total < 1.01)).all())
