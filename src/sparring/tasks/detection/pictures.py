"""Images with a detector's boxes drawn on them."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from sparring.core.pictures import as_picture
from sparring.report.text import counted, short_name
from sparring.tasks.detection.decoding import Detections
from sparring.tasks.detection.matching import NINETY, Harm

LONGEST_SIDE = 340  # in a page
# Okabe and Ito's, which stay apart for most kinds of colour blindness.
_COLOURS = (
    (0, 114, 178),
    (213, 94, 0),
    (0, 158, 115),
    (204, 121, 167),
    (230, 159, 0),
    (86, 180, 233),
)
_CAPTIONED = 25  # boxes; more captions would hide the picture


def drawn(
    image: Tensor, boxes: Detections, names: Sequence[str], longest: int = LONGEST_SIDE
) -> Image.Image:
    """A C x H x W image with the boxes, each edge within a pale band that is its 90% interval."""
    picture = as_picture(image if len(image) == 3 else image.mean(0, keepdim=True)).convert("RGB")
    scale = longest / max(picture.size)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    picture = picture.resize((width, height), Image.Resampling.BICUBIC)
    pen, font = ImageDraw.Draw(picture, "RGBA"), ImageFont.load_default(max(10, longest // 50))
    reaches = (NINETY * scale * boxes.sigmas.nan_to_num(0)).clamp_max(longest).tolist()
    for number in reversed(range(len(boxes.scores))):  # the surest on top
        label = int(boxes.labels[number])
        colour = _COLOURS[label % len(_COLOURS)]
        left, top, right, bottom = edges = (scale * boxes.boxes[number]).tolist()
        for side, (at, reach) in enumerate(zip(edges, reaches[number], strict=True)):
            upright = (at - reach, top, at + reach, bottom)
            if reach:
                pen.rectangle(
                    (left, at - reach, right, at + reach) if side % 2 else upright, (*colour, 50)
                )
        pen.rectangle(edges, outline=colour, width=max(1, longest // 300))
        if number < _CAPTIONED:
            caption = f"{short_name(names[label], 20)} {boxes.scores[number]:.2f}"
            pen.rectangle(pen.textbbox((left + 1, top), caption, font), (*colour, 210))
            pen.text((left + 1, top), caption, "white", font)
    return picture


def in_words(harm: Harm) -> str:
    kinds = {"vanished": harm.vanished, "changed class": harm.relabelled, "moved": harm.moved}
    parts = [f"{int(mask.sum()):,} {words}" for words, mask in kinds.items() if mask.any()]
    parts += [f"{counted(harm.appeared, 'false box', 'false boxes')} appeared"] * (
        harm.appeared > 0
    )
    return ", ".join(parts) or "none was lost"
