"""torchvision's RetinaNet, FCOS, SSD and Faster R-CNN, stopped before their NMS."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.dense import RULED_OUT, log_odds, odds_of_softmax
from sparring.core.preprocessing import AS_STORED, Preprocessing
from sparring.loading.configuration import Configuration
from sparring.loading.detectors.heads import one_class_each
from sparring.loading.detectors.torchvision_classes import classes_of, family_of
from sparring.loading.options import LoadOptions

_CANDIDATES = 5000  # RetinaNet's own cut: the best 1,000 of each of five levels
_LONGEST_SIDE = 1333  # of a stored image that is attacked as it is
_NARROWEST = 0.01  # pixels, of a box that Faster R-CNN keeps
_CUT = 30.0  # log-odds that a candidate loses where the detector's top-k drops it


class Candidates(nn.Module):
    """It has the detector's own layers, under their own names, and runs them itself."""

    detector: Any

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.family, self.training = family_of(detector), detector.training
        # Mask R-CNN's and Keypoint R-CNN's losses need more than boxes.
        heads: Any = getattr(detector, "roi_heads", None)
        self.has_own_loss = heads is None or not (heads.has_mask() or heads.has_keypoint())
        vars(self).update(detector=detector, _modules=detector._modules)

    def forward(self, x: Tensor) -> dict[str, Any]:
        own = self.detector
        images, _ = own.transform(list(x))
        features = own.backbone(images.tensors)
        features = {"0": features} if isinstance(features, Tensor) else features
        stages = self._two_stages if self.family == "FasterRCNN" else self._one_stage
        boxes, odds = stages(images, features)
        inner = boxes.new_tensor([*images.image_sizes[0][::-1]] * 2)
        scale = boxes.new_tensor([*x.shape[:1:-1]] * 2) / inner
        last = getattr(own, "roi_heads", own)
        least = max(float(last.score_thresh), 1e-9)
        return {
            "boxes": boxes.clamp_min(0).minimum(inner) * scale,
            "logits": odds,
            "nms_iou": float(last.nms_thresh),
            "min_score": least,
            "least_score": least,
            "limit": int(last.detections_per_img),
            "clips_last": True,
        }

    def loss(self, x: Tensor, truth: Tensor) -> Tensor:
        """The sum of its own losses. It knows no boxes to ignore, so those are left out."""
        real = (truth[..., 4] >= 0) & (truth[..., 5] == 0)
        real &= (truth[..., 2:4] > truth[..., :2]).all(2)
        targets = [
            {"boxes": boxes[kept, :4], "labels": boxes[kept, 4].long()}
            for boxes, kept in zip(truth, real, strict=True)
        ]
        self.detector.training, before = True, self.detector.training
        try:
            losses = self.detector(list(x), targets)
        finally:
            self.detector.training = before
        return torch.stack([each.float() for each in losses.values()]).sum()

    def in_training(self, own: Preprocessing) -> Preprocessing:
        """Augmentation hides where an image ends, so all must come at one size."""
        if own.resize != AS_STORED:
            return own
        return own.fitted_by("stretch" if self.family == "SSD" else "letterbox")

    def _one_stage(self, images: Any, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        own, levels = self.detector, list(features.values())
        outputs, anchors = own.head(levels), torch.stack(own.anchor_generator(images, levels))
        odds, terms = outputs["cls_logits"].float(), outputs["bbox_regression"].float()
        if self.family == "FCOS":
            both = F.logsigmoid(odds) + F.logsigmoid(outputs["bbox_ctrness"].float())
            odds, boxes = log_odds((both / 2).exp()), own.box_coder.decode(terms, anchors)
        else:
            boxes = own.box_coder.decode_single(terms.flatten(0, 1), anchors.flatten(0, 1))
            boxes = boxes.view_as(terms)
        if self.family == "SSD":  # it has one size, and so one number of candidates
            odds = F.pad(odds_of_softmax(odds)[..., 1:], (1, 0), value=RULED_OUT)
            return boxes, _cut(odds, own.topk_candidates)
        cells = [level[0, 0].numel() for level in levels]
        parts = odds.split([count * odds.shape[1] // sum(cells) for count in cells], 1)
        odds = torch.cat([_cut(e.flatten(1), own.topk_candidates).view_as(e) for e in parts], 1)
        count = min(_CANDIDATES, len(levels) * own.topk_candidates)
        return _best(odds.amax(2), count, boxes, odds)

    def _two_stages(self, images: Any, features: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """A candidate is a proposal and a class, as each class has a box of its own."""
        rpn, heads = self.detector.rpn, self.detector.roi_heads
        rpn.training, before = False, rpn.training  # or it would ask for labels
        try:
            proposals, most = rpn(images, features)[0], rpn.post_nms_top_n()
        finally:
            rpn.training = before
        pooled = heads.box_roi_pool(features, proposals, images.image_sizes)
        logits, terms = (each.float() for each in heads.box_predictor(heads.box_head(pooled)))
        classes, counts = logits.shape[1], [len(each) for each in proposals]
        every = heads.box_coder.decode(terms, proposals).view(-1, classes, 4)[:, 1:].split(counts)
        count, chosen = min(_CANDIDATES, most * (classes - 1)), []
        for boxes, odds in zip(every, odds_of_softmax(logits)[:, 1:].split(counts), strict=True):
            labels = torch.arange(1.0, classes, device=odds.device).expand_as(odds)
            boxes = boxes.clamp_min(0).minimum(boxes.new_tensor([*images.image_sizes[0][::-1]] * 2))
            odds = odds.masked_fill(
                (boxes[..., 2:] - boxes[..., :2] < _NARROWEST).any(2), RULED_OUT
            )
            pairs = torch.cat([boxes, labels[..., None]], 2).view(1, -1, 5)
            chosen.append(_best(odds.reshape(1, -1), count, pairs, odds.reshape(1, -1, 1)))
        pairs, odds = map(torch.cat, zip(*chosen, strict=True))
        return pairs[..., :4], one_class_each(odds[..., 0], pairs[..., 4], classes)


def configuration_of(detector: Any, options: LoadOptions) -> Configuration:
    """It resizes and normalises images itself, so it gets each one as it is stored."""
    transform = detector.transform
    size: Any = options.size
    if size is None and options.data_shape and options.data_sizes:
        heights, widths = zip(options.data_shape[1:], *options.data_sizes(), strict=True)
        longest = max(_LONGEST_SIDE, transform.max_size)
        size = min(max(heights), longest), min(max(widths), longest)
    size = size or (transform.fixed_size or [transform.min_size[-1]] * 2)[::-1]
    channels, sides = len(transform.image_mean), (size[0], size[1])
    shape = Preprocessing(channels, sides, AS_STORED, "linear", fit="letterbox", cuts_padding=True)
    classes = classes_of(detector, options.classes or options.data_classes)
    return Configuration(shape, classes=classes, normalises=True)


def _cut(odds: Tensor, count: int) -> Tensor:
    """With all but the best `count` along axis 1 far below any threshold. They keep a gradient."""
    if odds.shape[1] <= count:
        return odds
    best = odds.detach().topk(count, 1, sorted=False).indices
    return odds - torch.full_like(odds, _CUT).scatter_(1, best, 0)


def _best(merit: Tensor, count: int, boxes: Tensor, odds: Tensor) -> tuple[Tensor, Tensor]:
    """Exactly `count` candidates for an image of any size: the best, in their own order."""
    if (missing := count - merit.shape[1]) >= 0:
        return F.pad(boxes, (0, 0, 0, missing)), F.pad(odds, (0, 0, 0, missing), value=RULED_OUT)
    kept = merit.detach().topk(count, 1, sorted=False).indices.sort(1).values[..., None]
    return boxes.take_along_dim(kept, 1), odds.take_along_dim(kept, 1)
