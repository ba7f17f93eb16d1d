"""A slim torchvision RetinaNet for BCCD, trained plainly, so that it has met none of the attacks.

Its loss is torchvision's, for a whole batch at once.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from sparring.boxes.geometry import iou, middles, sides

SIZE, CLASSES = (96, 128), ("background", "Platelets", "RBC", "WBC")
EPS, BATCH = 4 / 255, 8
STEPS = {"plain": 500, "hardened": 500}  # the second goes on from the first
_ANCHORS = ((8, 14, 20), (28, 38, 50))


def network():
    from torchvision.models.detection import backbone_utils, retinanet
    from torchvision.ops import Conv2dNormActivation as Conv

    stages = nn.Sequential(
        *(Conv(3, 16, stride=2), Conv(16, 24, stride=2), Conv(24, 24)),
        *(Conv(24, 48, stride=2), Conv(48, 48), Conv(48, 48)),
    )
    return retinanet.RetinaNet(
        backbone_utils.BackboneWithFPN(stages, {"5": "0"}, [48], 32),
        len(CLASSES),
        *SIZE,
        anchor_generator=retinanet.AnchorGenerator(_ANCHORS, ((1.0,),) * 2),
        head=retinanet.RetinaNetHead(32, 3, len(CLASSES), partial(nn.GroupNorm, 4)),
    )


class Head(nn.Module):
    """The network up to its head's logits and box offsets."""

    def __init__(self, net, device):
        from torchvision.models.detection.image_list import ImageList

        super().__init__()
        self.net, x = net.to(device), torch.zeros(2, 3, *SIZE, device=device)
        self.mean, self.std = (
            x.new_tensor(each).view(3, 1, 1)
            for each in (net.transform.image_mean, net.transform.image_std)
        )
        features = list(net.eval().backbone(x).values())
        self.anchors = net.anchor_generator(ImageList(x, [SIZE]), features)[0]

    def forward(self, x):
        outputs = self.net.head(list(self.net.backbone((x - self.mean) / self.std).values()))
        return outputs["cls_logits"], outputs["bbox_regression"]

    def candidates(self, x):
        """Boxes, no objectness, and each class's probability."""
        logits, offsets = self(x)
        middle = middles(self.anchors) + offsets[..., :2] * sides(self.anchors)
        half = offsets[..., 2:].clamp_max(4).exp() * sides(self.anchors) / 2
        return torch.cat([middle - half, middle + half], 2), None, logits.sigmoid()

    def loss_for(self, y):
        """From images to their mean loss. `y` is N x objects x 6."""
        from torchvision.ops import sigmoid_focal_loss

        fit = iou(self.anchors[:, None], y[:, None, :, :4]) * (y[:, None, :, 4] >= 0)
        best, which = fit.max(2)
        positive = (best >= 0.5) | ((fit == fit.amax(1, keepdim=True)) & (fit > 0)).any(2)
        own = y.gather(1, which[..., None].expand(-1, -1, 6))
        classes = torch.arange(len(CLASSES), device=y.device)
        classes = ((own[..., 4:5] == classes) & positive[..., None]).float()
        shift = (middles(own) - middles(self.anchors)) / sides(self.anchors)
        wanted = torch.cat([shift, (sides(own).clamp_min(1) / sides(self.anchors)).log()], 2)

        def loss(x):
            logits, offsets = self(x)
            each = sigmoid_focal_loss(logits, classes).sum(2) * (positive | (best < 0.4))
            each = each + F.l1_loss(offsets, wanted, reduction="none").sum(2) * positive
            return (each.sum(1) / positive.sum(1).clamp_min(1)).mean()

        return loss


def train(head, x, y, steps, eps=0.0):
    """With an `eps`, on two steps of PGD from a random start."""
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    (height, width), head = SIZE, head.train()
    for step in range(steps):
        done = step / steps
        rate = 4e-3 * min(1, (step + 1) / 30) * (1 + math.cos(math.pi * done)) / 2
        optimiser.param_groups[0]["lr"] = rate
        rows = torch.randperm(len(x), device=x.device)[:BATCH]
        images, boxes = x[rows], y[rows]
        for axis, (first, side) in ((3, (0, width)), (2, (1, height))):
            if torch.rand(()) < 0.5:
                edges = boxes[..., first : first + 3 : 2]
                images = images.flip(axis)
                edges.copy_(side - edges.flip(2))
        loss, point, radius = head.loss_for(boxes), images, eps * min(1, 0.2 + 5 * done)
        if eps:
            point = (images + radius * (2 * torch.rand_like(images) - 1)).clamp(0, 1)
            for _ in range(2):
                (slope,) = torch.autograd.grad(loss(point.requires_grad_()), point)
                change = (point.detach() + 0.75 * radius * slope.sign() - images).clamp(
                    -radius, radius
                )
                point = (images + change).clamp(0, 1)
        optimiser.zero_grad()
        loss(point).backward()
        nn.utils.clip_grad_norm_(head.parameters(), 2.0)
        optimiser.step()
    head.eval()
