"""The detectors of the transformers library: DETR, and those that answer as it does."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from sparring.core.preprocessing import Preprocessing
from sparring.loading.opened import Note
from sparring.loading.options import Shape


def is_detector(architectures: list[str]) -> bool:
    return any(name.endswith("ForObjectDetection") for name in architectures)


class Queries(nn.Module):
    """`network`, with its queries as candidates in pixels."""

    def __init__(self, network: nn.Module, classes: int) -> None:
        super().__init__()
        self.network, self.classes = network, classes

    def forward(self, x: Tensor) -> dict[str, object]:
        output = self.network(x)
        middle, sides = (output.pred_boxes * x.new_tensor([*x.shape[:1:-1]] * 2)).chunk(2, 2)
        logits = output.logits
        if logits.shape[2] > self.classes:  # a softmax, whose last class is "no object"
            logits = _odds_of_softmax(logits)[..., : self.classes]
        boxes = torch.cat([middle - sides / 2, middle + sides / 2], 2)
        return {"boxes": boxes, "logits": logits, "distinct": True}


def _odds_of_softmax(logits: Tensor) -> Tensor:
    """Each class against all the others. The winner's is exact, where 1 - p would round to 0."""
    chances = logits.log_softmax(2)
    wins = torch.zeros_like(logits, dtype=torch.bool).scatter_(2, logits.argmax(2, True), True)
    others = chances.masked_fill(wins, -torch.inf)
    return chances - torch.where(wins, others.logsumexp(2, True), (-others.exp()).log1p())


def whole_image(processor: Any, stated: Preprocessing, data: Shape | None) -> Preprocessing:
    """The size to which the processor brings a typical image. Nothing is cropped."""
    blank = Image.new("RGB", data[:0:-1] if data else (256, 256))
    height, width = processor(images=blank, return_tensors="pt")["pixel_values"].shape[2:]
    return replace(stated, size=(height, width), resize=(height, width), floors_crop=False)


def aspect_notes(processor: Any) -> tuple[Note, ...]:
    message = (
        "This detector's own processor keeps each image's proportions. Here all images are "
        "brought to one size, so any of other proportions are stretched."
    )
    return (("preprocessing-approximated", message),) if processor.size.get("shortest_edge") else ()
