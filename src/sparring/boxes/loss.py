"""`kl_loss`."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sparring.boxes import reference
from sparring.core.errors import InputError, require
from sparring.core.kernels import Kernels


def kl_loss(
    prediction: Tensor,
    log_variance: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    threshold: float = 1.0,
    reduction: str = "mean",
    normaliser: float | Tensor | None = None,
    fused: bool = True,
) -> Tensor:
    """exp(-log_variance) * smooth_l1(prediction - target) + log_variance / 2, for each edge.

    It is negative where the error is small and known to be. `threshold` is where smooth L1 turns
    from a square to a line. `weight` broadcasts to the others' shape. The "mean" is the weighted
    sum over the `normaliser`, by default the sum of |weight| over all edges; with none it is 0. The
    other reductions are "sum" and "none". Only `fused=False` has second derivatives.
    """
    _check_shapes(prediction, log_variance, target, weight)
    require(0 < threshold < math.inf, "threshold", threshold, "a number above 0")
    require(reduction in ("mean", "sum", "none"), "reduction", reduction, "mean, sum or none")
    require(
        normaliser is None or reduction == "mean", "normaliser", normaliser, "it only for a mean"
    )
    # Half precision cannot hold exp(-log_variance).
    dtype = torch.promote_types(torch.result_type(prediction, log_variance), torch.float32)
    weight = prediction.new_ones(()) if weight is None else weight
    edges, alpha, true, share = (
        each.to(dtype).expand(prediction.shape)
        for each in (prediction, log_variance, target, weight)
    )
    run = KERNELS.run if fused and not weight.requires_grad else KERNELS.plain
    losses = run(edges, edges, alpha, true, share, float(threshold))
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    total = share.abs().sum() if normaliser is None else torch.as_tensor(normaliser).to(losses)
    return losses.sum() / torch.where(total == 0, math.inf, total)


def _check_shapes(prediction: Tensor, *others: Tensor | None) -> None:
    given = [prediction, *others[:2], *(each for each in others[2:] if each is not None)]
    if not all(map(torch.is_tensor, given)):
        raise InputError("kl_loss takes tensors. Convert arrays with torch.as_tensor.")
    shapes = [tuple(each.shape) for each in (prediction, *others) if each is not None]
    sides = zip(reversed(shapes[-1]), reversed(shapes[0]), strict=False)
    spreads = len(shapes[-1]) <= len(shapes[0]) and all(own in (1, side) for own, side in sides)
    # Four boxes' weights would broadcast over the four edges, and silently be wrong.
    is_ambiguous = len(shapes[-1]) == 1 < len(shapes[0]) and shapes[-1][0] == shapes[0][-2] > 1
    if len(set(shapes[:3])) > 1 or not spreads or is_ambiguous:
        raise InputError(
            f"kl_loss was given the shapes {', '.join(map(str, shapes))}. The first three must "
            "be alike; for N x 4 of those, give weights as N x 4, N x 1 or 1 x 4."
        )
    if len({each.device for each in (prediction, *others) if each is not None}) > 1:
        raise InputError("kl_loss was given tensors on different devices. Move them to one.")


def _trial(loss: Callable[..., Tensor], device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    """Both branches, a weight of 0, and no round size."""
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn((5, 77, 4), generator=generator, device="cpu", dtype=torch.float32)
    *given, weight, upstream = drawn.to(device, dtype)
    given = [each.clone().requires_grad_() for each in given]
    losses = loss(*given, weight.clamp_min(0), 0.7)
    return [losses.detach(), *torch.autograd.grad(losses, given, upstream)]


KERNELS = Kernels(
    "the KL loss",
    reference.weighted_kl,
    {"cpu": "sparring.boxes.cpu", "cuda": "sparring.boxes.gpu"},
    _trial,
)
