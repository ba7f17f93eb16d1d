"""Checking and converting what a user passes to an attack."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.core.dense import fields_of
from sparring.core.errors import InputError
from sparring.core.model import Model, dtype_of
from sparring.core.outputs import as_scores, last_step, sums_to_one, unwrap
from sparring.data.pixels import OVERSHOOT


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is a {type(model).__name__}. Pass a torch.nn.Module.")


def like(x: Tensor | np.ndarray, images: Tensor) -> Any:
    """The images as the same kind as `x`, and on its device."""
    return images.cpu().numpy() if isinstance(x, np.ndarray) else images.to(x.device)


def as_images(x: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """A float32 copy of the images on the model's device."""
    if not isinstance(x, Tensor | np.ndarray):
        raise InputError(f"x is a {type(x).__name__}. Pass a tensor or a NumPy array.")
    images = x.detach() if isinstance(x, Tensor) else torch.from_numpy(x.copy())
    if images.ndim != 4:
        raise InputError(f"x has the shape {tuple(x.shape)}. Pass a batch, N x C x H x W.")
    if not images.is_floating_point():
        raise InputError(f"x holds {x.dtype}. Pass floats in [0, 1]; for bytes, x / 255.")
    if images.numel():
        low, high = float(images.min()), float(images.max())
        if not -OVERSHOOT <= low <= high <= 1 + OVERSHOOT:
            raise InputError(
                f"x ranges from {low:.3g} to {high:.3g}, but eps is measured on pixels in [0, 1]. "
                "Pass such pixels, and normalise them inside the model."
            )
    return images.to(device, torch.float32).clamp(0, 1).contiguous()


def as_classes(given: object, scores: Tensor, name: str) -> Tensor:
    """A class index for each row, from one index, an index for each row, or one-hot rows."""
    rows, count = scores.shape
    classes = given.detach() if isinstance(given, Tensor) else torch.from_numpy(np.array(given))
    if classes.shape == (rows, count):
        classes = classes.float().argmax(1)
    if classes.numel() != rows and classes.ndim:
        raise InputError(f"{name} has {classes.numel()} values for {rows} images. Give one each.")
    indices = classes.long().flatten().expand(rows)
    if (indices != classes.flatten()).any() or indices.min() < 0 or indices.max() >= count:
        raise InputError(f"{name} must hold class indices from 0 to {count - 1}.")
    return indices.to(scores.device).clone()


def as_scorer(module: nn.Module, images: Tensor) -> Callable[[Tensor], Tensor]:
    """The module as a function to scores on the scale of logits, whatever it returns."""
    dtype = dtype_of(module)

    def output(x: Tensor) -> Tensor:
        answer = module(x.to(dtype))
        if fields_of(answer) or (isinstance(module, Model) and module.task.summaries()):
            raise InputError("These attacks are for classifiers. Give any other to sparring.audit.")
        return unwrap(answer, len(x))

    trial = output(images[:2].clone())
    if trial.shape[1] > 1:
        probabilities = sums_to_one(trial)
    else:
        traced = output(images[:2].clone().requires_grad_().clone())
        probabilities = last_step(traced).startswith("Sigmoid")
    return lambda x: as_scores(output(x), probabilities=probabilities).to(x.device)
