"""Masks as pictures."""

from PIL import Image
from torch import Tensor

from sparring.core.masks import IGNORED
from sparring.core.pictures import as_picture
from sparring.tasks.segmentation.presentation import colour_of

_LONGEST_SIDE = 340  # in a page


def as_palette_picture(mask: Tensor) -> Image.Image:
    """Its indices are the classes, and a viewer shows each in its colour."""
    picture = Image.fromarray(mask.byte().cpu().numpy())
    picture.putpalette(b"".join(map(colour_of, range(IGNORED))) + bytes(3))
    return picture


def for_page(picture: Image.Image) -> Image.Image:
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))  # which blends no palette's indices
    return picture


def laid_over(image: Tensor, mask: Tensor) -> Image.Image:
    below = as_picture(image if len(image) == 3 else image.mean(0, keepdim=True)).convert("RGB")
    return Image.blend(below, as_palette_picture(mask).convert("RGB"), 0.5)
