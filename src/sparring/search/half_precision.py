"""bfloat16 for the search's first, rough rounds, on hardware that is much faster in it.

Pixels, the layer that reads them, the later rounds and every verdict stay in float32.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.interception import Args, Function, Interceptor, Kwargs, Scorer
from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.core.errors import is_out_of_memory
from sparring.search.plain import close
from sparring.tasks.classification import ClassGoal
from sparring.tasks.goal import margin

_LEAST_VALUES = 2**18  # of an image's activations: on a smaller model the casts eat the gain
_ALIKE_SCORES, _ALIKE_GRADIENTS = 0.02, 0.95  # a share of their spread, and a cosine
_SOFTNESS = 0.2


def pays(device: torch.device, values: int) -> bool:
    if device.type == "cuda":
        return values >= _LEAST_VALUES and torch.cuda.is_bf16_supported(including_emulation=False)
    return values >= _LEAST_VALUES and device.type == "cpu" and torch.cpu._is_amx_tile_supported()


def in_bfloat16(scorer: Scorer, x: Tensor, meter: Meter) -> Oracle | None:
    """An oracle for class scores, if on these images it agrees with the one in float32."""

    def scores(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16), _ExactStem():
            return scorer(x).float()

    full, half = Oracle(scorer, meter), Oracle(scores, meter)
    goal = ClassGoal(full.scores(x).argmax(1))
    expected = full.read(x, goal, margin, _SOFTNESS)
    try:
        found = half.read(x, goal, margin, _SOFTNESS)
    except Exception as error:  # a model may mix types in a way that autocast does not mend
        if is_out_of_memory(error):
            raise
        return None
    cosine = F.cosine_similarity(found.gradient.flatten(1), expected.gradient.flatten(1))
    agrees = close(found.scores, expected.scores, _ALIKE_SCORES) and cosine.min() > _ALIKE_GRADIENTS
    return half if agrees else None


class _ExactStem(Interceptor):
    """bfloat16 would round a bright pixel by up to 0.5/255."""

    seen = False

    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        if self.seen or name not in ("conv2d", "convolution", "linear", "matmul", "addmm"):
            return function(*args, **kwargs)
        self.seen = True
        with torch.autocast(args[0].device.type, enabled=False):
            return function(*args, **kwargs)
