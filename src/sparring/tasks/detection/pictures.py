"""Images with a detector's boxes drawn on them."""

from collections.abc import Sequence
from itertools import product

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from sparring.boxes.geometry import clipped, transformed
from sparring.core.pictures import as_picture
from sparring.report.text import counted, short_name
from sparring.tasks.detection.decoding import Detections
from sparring.tasks.detection.goals import Scene
from sparring.tasks.detection.matching import NINETY, Harm
from sparring.tasks.detection.record import FALSE_SHOWN

Colour = tuple[int, int, int]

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
_RIGHT, _FALSE, _LOST, _IGNORED = _COLOURS[0], (230, 130, 0), (220, 20, 60), (110, 110, 110)
_DASH = 5  # pixels
_CAPTIONED = 25  # boxes; more captions would hide the picture


def drawn(
    image: Tensor,
    boxes: Detections,
    names: Sequence[str],
    longest: int = LONGEST_SIDE,
    colours: Sequence[Colour] = (),
) -> Image.Image:
    """A C x H x W image with the boxes, each edge within a pale band that is its 90% interval.

    Without `colours`, each class has its own.
    """
    picture = as_picture(image if len(image) == 3 else image.mean(0, keepdim=True)).convert("RGB")
    scale = longest / max(picture.size)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    picture = picture.resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture, "RGBA")
    reaches = (NINETY * scale * boxes.sigmas.nan_to_num(0)).clamp_max(longest).tolist()
    for number in reversed(range(len(boxes.scores))):  # the surest on top
        label = int(boxes.labels[number])
        colour = colours[number] if colours else _COLOURS[label % len(_COLOURS)]
        left, top, right, bottom = edges = (scale * boxes.boxes[number]).tolist()
        for side, (at, reach) in enumerate(zip(edges, reaches[number], strict=True)):
            upright = (at - reach, top, at + reach, bottom)
            if reach:
                pen.rectangle(
                    (left, at - reach, right, at + reach) if side % 2 else upright, (*colour, 50)
                )
        pen.rectangle(edges, outline=colour, width=max(2, longest // 300))
        if number < _CAPTIONED:
            caption = f"{short_name(names[label], 20)} {boxes.scores[number]:.2f}"
            _caption(picture, (left, top), "ld", caption, colour)
    return picture


def marked(image: Tensor, matrix: Tensor, scene: Scene, names: Sequence[str]) -> Image.Image:
    """With its right boxes, its false ones and its lost objects. `matrix` takes them onto it."""

    def placed(edges: Tensor) -> Tensor:
        return clipped(transformed(edges[None], matrix[None])[0], (image.shape[1], image.shape[2]))

    shown, own, false = scene.matching
    kept = (~false | (false.cumsum(0) <= FALSE_SHOWN)).nonzero()[:, 0]
    colours = [_FALSE if false[box] else _RIGHT if box in own else _IGNORED for box in kept]
    shown = shown._replace(boxes=placed(shown.boxes), sigmas=shown.sigmas * matrix.diag().repeat(2))
    picture = drawn(image, Detections(*(each[kept] for each in shown)), names, colours=colours)
    pen, lost = ImageDraw.Draw(picture, "RGBA"), scene.truth[scene.harm.lost]
    edges = (placed(lost) * picture.width / image.shape[2]).round().long().tolist()
    for (left, top, right, bottom), label in zip(edges, lost[:, 4].long().tolist(), strict=True):
        for at, side in product(range(left, right, 2 * _DASH), (top, bottom - 1)):
            pen.line((at, side, min(at + _DASH, right), side), _LOST, 2)
        for at, side in product(range(top, bottom, 2 * _DASH), (left, right - 1)):
            pen.line((side, at, side, min(at + _DASH, bottom)), _LOST, 2)
        if len(lost) <= _CAPTIONED:
            _caption(picture, (left, bottom), "la", f"lost {short_name(names[label], 20)}", _LOST)
    # With a palette, a noisy photograph takes a third of the room. The marks keep their colours.
    palette = picture.quantize(252)
    palette.putpalette([*(palette.getpalette() or ()), *_RIGHT, *_FALSE, *_LOST, 255, 255, 255])
    return picture.quantize(palette=palette, dither=Image.Dither.NONE)


def _caption(
    picture: Image.Image, at: tuple[float, float], anchor: str, text: str, colour: Colour
) -> None:
    """Beside a box, so as not to hide a small one, but within the picture."""
    pen = ImageDraw.Draw(picture, "RGBA")
    font = ImageFont.load_default(max(10, max(picture.size) // 50))
    left, top, right, bottom = pen.textbbox(at, text, font, anchor)
    across = at[0] + max(-left, min(0, picture.width - right))
    down = at[1] + max(-top, min(0, picture.height - bottom))
    pen.rectangle(pen.textbbox((across, down), text, font, anchor), (*colour, 210))
    pen.text((across, down), text, "white", font, anchor)


def in_words(harm: Harm) -> str:
    kinds = {"vanished": harm.vanished, "changed class": harm.relabelled, "moved": harm.moved}
    parts = [f"{int(mask.sum()):,} {words}" for words, mask in kinds.items() if mask.any()]
    parts += [f"{counted(harm.appeared, 'false box', 'false boxes')} appeared"] * (
        harm.appeared > 0
    )
    return ", ".join(parts) or "none was lost"
