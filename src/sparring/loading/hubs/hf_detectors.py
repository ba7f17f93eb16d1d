"""The detectors of the transformers library: DETR, and those that answer as it does."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from sparring.core.dense import odds_of_softmax
from sparring.core.errors import Note
from sparring.loading.configuration import Configuration
from sparring.loading.options import LoadOptions

# Their processors keep as many boxes as there are queries. The other sigmoid families' keep 100.
_A_BOX_FOR_EACH_QUERY = ("rt_detr", "d_fine", "deimv2", "rf_detr")


class Queries(nn.Module):
    """`network`, with its queries as candidates in pixels."""

    def __init__(self, network: nn.Module, classes: int) -> None:
        super().__init__()
        self.network, self.classes = network, classes
        self.model_type = str(getattr(network.config, "model_type", ""))

    def forward(self, x: Tensor) -> dict[str, object]:
        output = self.network(x)
        middle, sides = (output.pred_boxes * x.new_tensor([*x.shape[:1:-1]] * 2)).chunk(2, 2)
        logits = output.logits
        exclusive = logits.shape[2] > self.classes  # a softmax, whose last class is "no object"
        if exclusive:
            logits = odds_of_softmax(logits)[..., : self.classes]
        boxes = torch.cat([middle - sides / 2, middle + sides / 2], 2)
        limit = logits.shape[1] if self.model_type.startswith(_A_BOX_FOR_EACH_QUERY) else None
        rules = {"distinct": True, "exclusive": exclusive, "limit": limit}
        return {"boxes": boxes, "logits": logits, **rules}


def whole_image(processor: Any, stated: Configuration, options: LoadOptions) -> Configuration:
    """With room for each image at the size that the processor gives it. Nothing is cropped."""
    own, asked = stated.preprocessing, processor.size
    if own is None:  # it does not resize
        return stated

    def processed(size: tuple[int, int]) -> tuple[int, int]:
        output = processor(images=Image.new("RGB", size[::-1]), do_pad=False, return_tensors="pt")
        height, width = output["pixel_values"].shape[2:]
        return height, width

    typical = options.data_shape[1:] if options.data_shape else (256, 256)
    size = processed(typical)
    own = replace(own, size=size, resize=size, floors_crop=False, fit="stretch")
    if not asked.get("height"):  # it keeps the proportions
        own = replace(own, fit="letterbox", cuts_padding=True)
        if options.data_sizes and options.size is None and options.fit in (None, "letterbox"):
            sizes = sorted({typical, *options.data_sizes()}, key=lambda each: each[0] / each[1])
            heights, widths = zip(size, processed(sizes[0]), processed(sizes[-1]), strict=True)
            if (room := (max(heights), max(widths))) != size:
                own = replace(own, size=room, resize=asked.get("shortest_edge"))
    notes: tuple[Note, ...] = ()
    # Whether such a network's boxes are shares of the image or of the padded image depends on how
    # it was trained. Without the padding, the two are the same.
    if getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None):
        message = "This detector's processor pads images to one size. Here it sees no padding."
        notes = (("preprocessing-approximated", message),)
    return replace(stated, preprocessing=own, notes=notes)
