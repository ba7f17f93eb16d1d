"""What the built-in detector is trained to lower.

A cell belongs to the object whose middle is nearest, measured in that object's own sides. Cells
near a middle learn to give its class the IoU of their own box (Li et al., arXiv 2006.04388). A
wider ring learns the edges, so that every box which may vote has a variance worth trusting.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.boxes import kl_loss
from sparring.boxes.geometry import along_edges, iou, middles, sides
from sparring.core.dense import EDGES, LOG_VARIANCE, ODDS
from sparring.nets.detection.network import UNIT

_CORE, _RING = 0.2, 0.4  # of a box's sides, from its middle
_EDGE_WEIGHT = 0.5


def detection_loss(dense: Tensor, centres: Tensor, truth: Tensor, *, variances: bool) -> Tensor:
    """One loss for each image. `truth` is N x objects x 6, as in a `Batch`."""
    owner, distance, ignored = _assigned(centres, truth)
    own = truth.gather(1, owner[..., None].expand(-1, -1, truth.shape[2]))
    core, ring = distance <= _CORE, distance <= _RING

    odds = dense[..., ODDS]
    quality = iou(dense[..., EDGES].detach(), own[..., :4]) * core
    classes = own[..., 4:5].long().clamp_min(0)
    wanted = torch.zeros_like(odds).scatter_(2, classes, quality[..., None])
    surprise = F.binary_cross_entropy_with_logits(odds, wanted, reduction="none")
    focal = (surprise * (odds.sigmoid() - wanted).square()).sum(2) * (core | ~ignored)

    # Each object counts once, however many cells it has.
    pull = torch.exp(-distance.square() / (2 * _CORE**2)) * ring
    totals = pull.new_zeros(truth.shape[:2]).scatter_add_(1, owner, pull)
    share = pull / totals.gather(1, owner).clamp_min(1e-9) / _count(totals > 0)[:, None]
    unit = UNIT * along_edges(own).clamp_min(1)
    spread = dense[..., LOG_VARIANCE] - 2 * unit.log() if variances else torch.zeros_like(unit)
    scaled = (dense[..., EDGES] / unit, spread, own[..., :4] / unit, share[..., None] / 4)
    edges = kl_loss(*scaled, reduction="none").sum((1, 2))
    return focal.sum(1) / _count(core) + _EDGE_WEIGHT * edges


def _count(mask: Tensor) -> Tensor:
    return mask.sum(1).clamp_min(1)


@torch.no_grad()
def _assigned(centres: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """N x cells each: a cell's object, how far that is, and whether an ignored box covers it."""
    offsets = (centres[:, None] - middles(truth)[:, None]) / sides(truth).clamp_min(1e-3)[:, None]
    distance = offsets.norm(dim=3)  # N x cells x objects
    # However small an object is, it has the cell nearest to its middle.
    distance.scatter_(1, distance.argmin(1, keepdim=True), 0)
    real, skipped = truth[:, None, :, 4] >= 0, truth[:, None, :, 5] > 0
    nearest, owner = distance.masked_fill_(~real | skipped, 1e3).min(2)
    return owner, nearest, ((offsets.abs().amax(3) <= 0.5) & real & skipped).any(2)
