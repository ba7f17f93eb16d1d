"""A capsule network's own patch detector: an image that it cannot redraw raises the alarm.

After Deng, Rahman and Wright (arXiv 2011.05850).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.core.errors import InputError
from sparring.core.model import Model, dtype_of
from sparring.nets import CapsuleNet
from sparring.nets.capsules.loss import reconstruction_error


def require_decoder(model: Model) -> CapsuleNet:
    if not (isinstance(model.network, CapsuleNet) and model.network.decoder is not None):
        raise InputError(
            f"--false-alarms needs a network that redraws its input, and {model.name} does not. "
            "Train capsules:decoder=true, and give its folder as MODEL."
        )
    return model.network


@dataclass(frozen=True)
class Alarm:
    model: Model
    meter: Meter
    threshold: float = math.inf  # the largest error that passes

    def errors(self, x: Tensor, classes: Tensor | None = None) -> Tensor:
        """Of each image redrawn from a class's capsule; by default, from the model's answer."""
        network = require_decoder(self.model)
        capsules = network.class_capsules(self.model.normalised(x).to(dtype_of(network)))
        return reconstruction_error(network.reconstruct(capsules, classes), x)

    def measured(self, x: Tensor) -> Tensor:
        """`errors`, in batches that fit, counted, and with no gradient."""
        oracle = Oracle(lambda some: self.errors(some)[:, None], self.meter)
        return oracle.scores(x)[:, 0] if len(x) else x.new_empty(0)

    def leads(self, x: Tensor) -> Tensor:
        """By how much each image passes, on a log scale. Below 0 it raises the alarm."""
        return torch.log(self.threshold / self.measured(x)).nan_to_num(-math.inf)


def threshold_for(clean_errors: Sequence[float], false_alarms: float) -> float:
    """The least that no more than this share of the errors exceed."""
    allowed = math.floor(round(false_alarms * len(clean_errors), 9))
    if not allowed:
        raise InputError(
            f"--false-alarms {false_alarms:g} needs {math.ceil(1 / false_alarms):,} test images "
            f"that the model gets right, and there are {len(clean_errors):,}. Give more images, "
            "or a higher share."
        )
    return sorted(clean_errors)[-allowed - 1]
