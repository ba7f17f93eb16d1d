"""The KL loss in plain tensors, to read beside the paper and to check the kernels against."""

import torch
from torch import Tensor

LIMIT = 30.0  # of the log-variance, either way. The loss has no floor as the error goes to 0.


def weighted_kl(
    prediction: Tensor, log_variance: Tensor, target: Tensor, weight: Tensor, threshold: float
) -> Tensor:
    """For each edge. One of weight 0 gives 0 and no gradient, whatever it holds."""
    counts = weight != 0
    error = torch.where(counts, prediction - target, 0)
    alpha = torch.where(counts, log_variance, 0).clamp(-LIMIT, LIMIT)
    near = error.clamp(-threshold, threshold)
    smooth_l1 = near * (error - near / 2) / threshold
    return weight * ((-alpha).exp() * smooth_l1 + alpha / 2)
