"""torchvision's RetinaNet, FCOS, SSD and Faster R-CNN, stopped before their NMS."""

import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.dense import RULED_OUT, log_odds, odds_of_softmax
from sparring.core.preprocessing import AS_STORED, BACKGROUND, Classes, Preprocessing
from sparring.loading.detectors.heads import one_class_each
from sparring.loading.options import LoadOptions

_FAMILIES = {"RetinaNet": "retinanet", "FCOS": "fcos", "SSD": "ssd", "FasterRCNN": "faster_rcnn"}
_CANDIDATES = 5000  # RetinaNet's own cut: the best 1,000 of each of five levels
_LONGEST_SIDE = 1333  # of a stored image that is attacked as it is
_PRIOR = -4.6  # the log-odds of 1%, at which the families with a focal loss start
_NARROWEST = 0.01  # pixels, of a box that Faster R-CNN keeps
_CUT = 30.0  # log-odds that a candidate loses where the detector's top-k drops it


def family_of(module: nn.Module) -> str | None:
    """None too for a subclass with a forward pass of its own, which may do anything."""
    for name, file in _FAMILIES.items():
        kind = getattr(sys.modules.get(f"torchvision.models.detection.{file}"), name, None)
        if kind is not None and isinstance(module, kind) and type(module).forward is kind.forward:
            return name
    return None


class Candidates(nn.Module):
    """It has the detector's own layers, under their own names, and runs them itself."""

    detector: Any
    built_as: tuple[str, dict[str, Any]] | None = (
        None  # its name and settings, if Sparring built it
    )

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.family, self.training = family_of(detector), detector.training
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


def classes_of(detector: Any) -> Classes:
    """Numbered, with class 0 as torchvision's tutorials and its COCO weights have it."""
    if hasattr(detector, "roi_heads"):
        count = len(next(iter(class_layers(detector).values())).weight)
    else:
        head = detector.head.classification_head
        count = head.num_columns if family_of(detector) == "SSD" else head.num_classes
    return Classes((BACKGROUND, *map(str, range(1, count))), named=False)


def class_layers(detector: Any) -> dict[str, Any]:
    """By name, the layers that have outputs for each class. The first one makes scores."""
    if hasattr(detector, "roi_heads"):
        paths = [f"roi_heads.box_predictor.{last}" for last in ("cls_score", "bbox_pred")]
    elif family_of(detector) == "SSD":
        head = "head.classification_head.module_list"
        paths = [
            f"{head}.{level}" + (f".{len(part) - 1}" if isinstance(part, nn.Sequential) else "")
            for level, part in enumerate(detector.get_submodule(head))
        ]
    else:
        paths = ["head.classification_head.cls_logits"]
    return {path: detector.get_submodule(path) for path in paths}


def set_classes(detector: Any, count: int) -> None:
    """Draw those layers anew, for `count` classes with the background."""
    before, family = len(classes_of(detector)), family_of(detector)
    for layer in class_layers(detector).values():
        outputs, old = len(layer.weight) // before * count, layer.weight
        layer.weight = nn.Parameter((0.01 * torch.randn(outputs, *old.shape[1:])).to(old))
        layer.bias = nn.Parameter(
            old.new_full((outputs,), _PRIOR * (family in ("RetinaNet", "FCOS")))
        )
        setattr(layer, "out_features" if old.ndim == 2 else "out_channels", outputs)
    if family != "FasterRCNN":
        counter = "num_columns" if family == "SSD" else "num_classes"
        setattr(detector.head.classification_head, counter, count)


def preprocessing_of(detector: Any, options: LoadOptions) -> Preprocessing:
    """It resizes and normalises images itself, so it gets each one as it is stored."""
    transform = detector.transform
    size: Any = options.size
    if size is None and options.data_shape and options.data_sizes:
        heights, widths = zip(options.data_shape[1:], *options.data_sizes(), strict=True)
        longest = max(_LONGEST_SIDE, transform.max_size)
        size = min(max(heights), longest), min(max(widths), longest)
    size = size or (transform.fixed_size or [transform.min_size[-1]] * 2)[::-1]
    channels, sides = len(transform.image_mean), (size[0], size[1])
    return Preprocessing(channels, sides, AS_STORED, "linear", fit="letterbox", cuts_padding=True)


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
