"""EM routing in plain tensors, to read beside the paper and to check the kernels against.

Procedure 1 of Hinton, Sabour and Frosst (ICLR 2018), with the corrections of Gritzman (arXiv
1907.00652). The axes are image, parent's position, child, parent's type and pose entry: N P I J H.
"""

import math

import torch
from torch import Tensor

from sparring.nets.capsules.problem import TINY, Learned, Routed, Wiring


def route(learned: Learned, wiring: Wiring) -> Routed:
    votes = votes_of(learned, wiring)
    activation = learned.activation[:, wiring.children, None]  # N P I 1
    assignments = first_assignments(learned, wiring)
    for iteration, sharpness in enumerate(wiring.sharpness, 1):
        # M step: each parent fits a Gaussian to the votes that it was assigned.
        claims = (assignments * activation)[..., None]  # N P I J 1
        total = claims.sum(2)
        mean = (claims * votes).sum(2) / (total + TINY)  # N P J H
        squares = (votes - mean[:, :, None]).square()
        variance = (claims * squares).sum(2) / (total + TINY) + wiring.floor
        logit = logit_of(total[..., 0], variance, learned, wiring, sharpness)

        if iteration < len(wiring.sharpness):
            # E step: each child goes to the parents that explain its votes.
            distances = (squares / (2 * variance[:, :, None])).sum(4)
            assignments = next_assignments(distances, variance, logit, learned, wiring)
    return Routed(mean.unflatten(3, (4, 4)), logit)


def votes_of(learned: Learned, wiring: Wiring) -> Tensor:
    """N P I J H: each child's pose times its weight for each type of parent."""
    slots = torch.arange(wiring.children.shape[1], device=wiring.children.device)
    slots = slots % learned.weight.shape[0]
    poses = learned.pose[:, wiring.children]
    votes = torch.einsum("npirk,ijkc->npijrc", poses, learned.weight[slots])
    if learned.bias is not None:
        votes = votes + learned.bias[slots]
    if wiring.shift is not None:
        votes = votes + wiring.shift[:, None]
    return votes.flatten(4)


def logit_of(
    total: Tensor, variance: Tensor, learned: Learned, wiring: Wiring, sharpness: float
) -> Tensor:
    """N P J. A parent is active if the votes that it claims are cheap to describe."""
    cost = wiring.scale * total * (learned.beta_v[:, None] + variance.log() / 2).sum(3)
    return sharpness * (learned.beta_a - cost)


def first_assignments(learned: Learned, wiring: Wiring) -> Tensor:
    """1 P I J: each child is shared evenly among all the parents whose window covers it."""
    evenly = learned.pose.new_zeros(1, *wiring.children.shape, learned.weight.shape[1])
    return shared_out(evenly, wiring.children, learned.pose.shape[1])


def next_assignments(
    distances: Tensor, variance: Tensor, logit: Tensor, learned: Learned, wiring: Wiring
) -> Tensor:
    peak = (logit.sigmoid() + TINY).log() - (2 * math.pi * variance).log().sum(3) / 2
    return shared_out(peak[:, :, None] - distances, wiring.children, learned.pose.shape[1])


def shared_out(scores: Tensor, children: Tensor, capsules: int) -> Tensor:
    """A softmax of N P I J scores over all parents of each child: every position and every type."""
    owner = children.flatten().expand(scores.shape[0], -1)
    blank = scores.new_zeros(scores.shape[0], capsules)
    highest = scores.detach().amax(3).flatten(1)
    highest = (blank - math.inf).scatter_reduce(1, owner, highest, "amax")
    weights = (scores - highest[:, children, None]).exp()
    totals = blank.scatter_add(1, owner, weights.sum(3).flatten(1))
    return weights / totals[:, children, None]
