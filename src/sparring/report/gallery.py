"""The three pictures of a broken image: the original, the magnified change and the result."""

from __future__ import annotations

import base64
import io
import math
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from sparring.core.errors import InputError
from sparring.report.schema import GalleryItem

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Pixels = NDArray[np.float32]  # C x H x W

LONGEST_SIDE = 160


def gallery_item(
    image: Pixels, example: Pixels, *, index: int, eps: float, label_name: str, fooled_as_name: str
) -> GalleryItem:
    """Picture an image and its example, both C x H x W in [0, 1].

    Three channels are shown in colour, and any other number in grey.
    """
    if image.ndim != 3 or image.shape != example.shape or image.size == 0:
        raise InputError(
            f"An image and its example must both be C x H x W, not {image.shape} and "
            f"{example.shape}."
        )
    height, width = _shown_size(image)
    change = _strongest_change(example - image, height, width)
    magnification = _magnification(float(np.abs(change).max()))
    return GalleryItem(
        index=index,
        eps=eps,
        label_name=label_name,
        fooled_as_name=fooled_as_name,
        magnification=magnification,
        original=_png(image, height, width),
        change=_png(0.5 + magnification * change, height, width),
        result=_png(example, height, width),
    )


def thumbnail(image: Pixels) -> str:
    """A C x H x W image as base64 PNG, at the size of the gallery's."""
    return _png(image, *_shown_size(image))


def _shown_size(image: Pixels) -> tuple[int, int]:
    scale = min(1.0, LONGEST_SIDE / max(image.shape[1:]))
    height, width = (max(1, round(side * scale)) for side in image.shape[1:])
    return height, width


def _strongest_change(change: Pixels, height: int, width: int) -> Pixels:
    """Shrink by keeping each cell's most changed pixel.

    Averaging would cancel a change of alternating sign, and sampling would miss a sparse one.
    """
    if len(change) != 3:
        change = np.take_along_axis(change, np.abs(change).argmax(0, keepdims=True), 0)
    strength = np.abs(change).max(0)
    order = strength.argsort(axis=None, kind="stable")
    rank = order.argsort().reshape(strength.shape)
    for axis, cells in enumerate((height, width)):
        starts = np.arange(cells) * strength.shape[axis] // cells
        rank = np.maximum.reduceat(rank, starts, axis=axis)
    return change.reshape(len(change), -1)[:, order[rank]]


def _magnification(peak: float) -> float:
    """The largest factor of two significant digits that keeps the change within the picture."""
    if peak == 0:
        return 1.0
    decimals = 1 - math.floor(math.log10(0.5 / peak))
    return round(math.floor(0.5 / peak * 10.0**decimals + 1e-4) / 10.0**decimals, decimals)


def _png(pixels: Pixels, height: int, width: int) -> str:
    plane = pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels.mean(0)
    picture = Image.fromarray(np.rint(plane.clip(0, 1) * 255).astype(np.uint8))
    return as_base64(picture.resize((width, height), Image.Resampling.LANCZOS))


def as_base64(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode("ascii")
