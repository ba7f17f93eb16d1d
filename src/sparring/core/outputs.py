"""From whatever a classifier returns to N x classes scores."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from sparring.core.errors import InputError

_SCORE_KEYS = (
    "logits",
    "scores",
    "out",
    "output",
    "probs",
    "probabilities",
    "pred",
    "predictions",
    "image_embeds",
    "pooler_output",
    "embeddings",
    "embedding",
    "predicted_depth",
)
SQUEEZE = 1e-6  # how far a probability is kept from 0 and 1, where runtimes round differently
# The starts of autograd's names for steps that only move or cast values.
_MOVES = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Cat"),
    *("ToCopy", "Clone", "Alias", "Permute", "Transpose", "TBackward", "Expand"),
)


def unwrap(output: object, rows: int, *, maps: bool = False) -> Tensor:
    """The rows x columns tensor inside a tensor, array, dict, tuple or object with `.logits`.

    With `maps`, one that has several long axes for each row is returned as it is.
    """
    tensor = find_tensor(output)
    if tensor.ndim == 0 and rows == 1:
        return tensor.reshape(1, 1)
    if tensor.ndim == 1 and rows in (1, len(tensor)):  # one score, or a squeezed batch of one
        return tensor.reshape(rows, -1)
    if tensor.ndim >= 2 and len(tensor) == rows and sum(n > 1 for n in tensor.shape[1:]) <= 1:
        return tensor.flatten(1)
    if maps and tensor.ndim > 2 and len(tensor) == rows:
        return tensor
    kind = "a segmentation map" if tensor.ndim == 4 else "not one score per class"
    raise InputError(
        f"For {rows} images the model returns a tensor of shape {tuple(tensor.shape)}, which is "
        f"{kind}. A classifier returns N x classes scores, and a detector a dict with 'boxes'."
    )


def find_tensor(output: object) -> Tensor:
    if isinstance(output, Tensor):
        return output
    if isinstance(output, np.ndarray):
        return torch.tensor(output)
    if (logits := getattr(output, "logits", None)) is not None:
        return find_tensor(logits)
    if isinstance(output, Mapping):
        for key in _SCORE_KEYS:
            if key in output:
                return find_tensor(output[key])
        if isinstance(states := output.get("last_hidden_state"), Tensor):  # and so no pooler
            return states[:, 0] if states.ndim == 3 else states.mean((2, 3))
        if len(output) == 1:
            return find_tensor(next(iter(output.values())))
        raise InputError(
            f"The model returns a dict with the keys {list(output)}. "
            "Return the class scores alone, or under the key 'logits'."
        )
    if isinstance(output, tuple | list) and output:
        return find_tensor(output[0])
    raise InputError(f"The model returns a {type(output).__name__}. Return N x classes scores.")


def sums_to_one(output: Tensor) -> bool:
    """Whether every finite row is a distribution over two or more classes."""
    rows = output.movedim(1, -1)[output.isfinite().all(1)].float()
    tolerance = 1e-4 if output.dtype in (torch.float32, torch.float64) else 2e-2
    in_range = bool((rows >= 0).all() and ((rows.sum(1) - 1).abs() < tolerance).all())
    return len(rows) > 0 and output.shape[1] > 1 and in_range


def last_step(output: Tensor) -> str:
    """Autograd's name for the computation that made `output`; empty if it has no gradient."""
    step = output.grad_fn
    while step is not None and step.name().startswith(_MOVES):
        step = step.next_functions[0][0]
    return "" if step is None else step.name()


def as_odds(probabilities: Tensor) -> Tensor:
    """Finite log-odds. Unlike a clamp, the squeeze leaves a gradient everywhere."""
    return (probabilities * (1 - 2 * SQUEEZE) + SQUEEZE).logit()


def as_scores(output: Tensor, *, probabilities: bool) -> Tensor:
    """Float32 scores on the scale of logits, with two columns for a model that has one."""
    output = output.float()
    if output.shape[1] == 1:
        other = 1 - output if probabilities else torch.zeros_like(output)
        output = torch.cat([other, output], 1)
    if probabilities:
        return output.clamp_min(torch.finfo(torch.float32).tiny).log()
    return output
