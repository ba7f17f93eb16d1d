"""Bringing an image to a model's channels and size, as torchvision does with Pillow."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from sparring.core.masks import IGNORED
from sparring.core.preprocessing import AS_STORED, Preprocessing
from sparring.data.pixels import Pixels, as_uint8_if_lossless

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as in Pillow
_MAX_WASTE = 64  # how many times the crop's area may be resized, only to be cut away


def can_fit_channels(stored: int, wanted: int) -> bool:
    return stored == wanted or {stored, wanted} == {1, 3}


def fit(pixels: Pixels, preprocessing: Preprocessing) -> Pixels:
    """`pixels`, which are uint8 or float32 in [0, 1], in the shape that the model takes."""
    shape = (preprocessing.channels, *preprocessing.size)
    to_grey = len(pixels) > preprocessing.channels
    resized = not is_left_alone((pixels.shape[1], pixels.shape[2]), preprocessing)
    if to_grey or resized:
        pixels = as_uint8_if_lossless(pixels)  # so that the container does not change the result
    if to_grey:
        pixels = _grey(pixels)
    if resized and preprocessing.fit == "letterbox":
        pixels = _letterboxed(pixels, preprocessing)
    elif resized:
        pixels = np.stack([_resize_and_crop(plane, preprocessing) for plane in pixels])
    return pixels if pixels.shape == shape else np.broadcast_to(pixels, shape)


def placement(size: tuple[int, int], preprocessing: Preprocessing) -> tuple[float, float, int, int]:
    """What `fit` does to an image of `size`: its scale across and down, then the crop's corner."""
    if is_left_alone(size, preprocessing):
        return 1, 1, 0, 0
    height, width, top, left = _plan(*size, preprocessing)
    return width / size[1], height / size[0], left, top


def moved_mask(
    mask: Pixels, size: tuple[int, int], place: tuple[float, float, float, float]
) -> Pixels:
    """Each pixel of `size` gets the nearest value, or IGNORED beyond. `place` is a `placement`."""
    across, down, left, top = place
    rows, columns = (
        np.floor((np.arange(length) + start + 0.5) / scale + 1e-6).astype(int).clip(-1, end) + 1
        for length, start, scale, end in zip(
            size, (top, left), (down, across), mask.shape, strict=True
        )
    )
    moved: Pixels = np.pad(mask, 1, constant_values=IGNORED).take(rows, 0).take(columns, 1)
    return moved


def is_left_alone(size: tuple[int, int], preprocessing: Preprocessing) -> bool:
    if size != preprocessing.size:
        return False
    return preprocessing.fit is None or _resized_size(*size, preprocessing) == size


def _letterboxed(pixels: Pixels, preprocessing: Preprocessing) -> Pixels:
    height, width, top, left = _plan(pixels.shape[1], pixels.shape[2], preprocessing)
    inner = replace(preprocessing, size=(height, width), resize=(height, width), fit="stretch")
    resized = np.stack([_resize_and_crop(plane, inner) for plane in pixels])
    colour = np.array(preprocessing.padding, resized.dtype)[:, None, None]
    canvas = np.empty(preprocessing.shape, resized.dtype)
    canvas[:] = colour if resized.dtype == np.uint8 else colour / np.float32(255)
    canvas[:, -top : height - top, -left : width - left] = resized
    return canvas


def _grey(pixels: Pixels) -> Pixels:
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels.transpose(1, 2, 0)).convert("L"))[None]
    return np.tensordot(_LUMA, pixels, 1).clip(0, 1)[None]


def _resize_and_crop(plane: Pixels, preprocessing: Preprocessing) -> Pixels:
    picture = Image.fromarray(plane)
    height, width, top, left = _plan(picture.height, picture.width, preprocessing)
    crop_height, crop_width = preprocessing.size
    bottom, right = top + crop_height, left + crop_width
    is_linear = preprocessing.interpolation == "linear"
    if is_linear and (height, width) == preprocessing.size:
        return _linear(plane, height, width)
    method = Image.Resampling["BILINEAR" if is_linear else preprocessing.interpolation.upper()]
    if height * width > _MAX_WASTE * crop_height * crop_width and min(top, left) >= 0:
        # A long strip could take gigabytes once enlarged, so only the part that is kept is resized.
        box = (
            left * picture.width / width,
            top * picture.height / height,
            right * picture.width / width,
            bottom * picture.height / height,
        )
        picture = picture.resize((crop_width, crop_height), method, box)
    else:
        picture = picture.resize((width, height), method).crop((left, top, right, bottom))
    result = np.asarray(picture)
    return result if result.dtype == np.uint8 else result.clip(0, 1)


def _linear(plane: Pixels, height: int, width: int) -> Pixels:
    """Between the two nearest pixels on each axis. Bytes are rounded as OpenCV rounds them."""

    def taps(old: int, new: int) -> tuple[Any, Any]:
        place = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
        first = np.floor(place)
        nearest = np.clip([first, first + 1], 0, old - 1).astype(int)
        return nearest, np.stack([1 - (place - first), place - first])

    (rows, down), (columns, across) = taps(len(plane), height), taps(plane.shape[1], width)
    corners = plane[rows[:, :, None, None], columns]  # 2 x height x 2 x width
    if plane.dtype != np.uint8:
        return np.asarray(np.einsum("ihjw,ih,jw->hw", corners, down, across).clip(0, 1))
    down, across = (np.rint(2048 * each).astype(np.int32) for each in (down, across))
    lines = (corners * across).sum(2) >> 4
    return np.asarray(((lines * down[..., None] >> 16).sum(0) + 2) >> 2, np.uint8)


def _plan(height: int, width: int, preprocessing: Preprocessing) -> tuple[int, int, int, int]:
    """The height and width after the resize, and the crop's top and left."""
    height, width = _resized_size(height, width, preprocessing)
    if preprocessing.cuts_padding:
        return height, width, 0, 0
    top = _crop_start(height, preprocessing.size[0], preprocessing.floors_crop)
    left = _crop_start(width, preprocessing.size[1], preprocessing.floors_crop)
    return height, width, top, left


def _resized_size(height: int, width: int, preprocessing: Preprocessing) -> tuple[int, int]:
    if preprocessing.fit == "letterbox":
        return _size_within(height, width, preprocessing)
    resize = preprocessing.resize
    if resize is not None and not isinstance(resize, int):
        return resize
    least_height, least_width = preprocessing.size if resize is None else (resize, resize)
    if least_height * width >= least_width * height:
        return least_height, least_height * width // height
    return least_width * height // width, least_width


def _size_within(height: int, width: int, preprocessing: Preprocessing) -> tuple[int, int]:
    """Before a letterbox's padding."""
    shorter, most = preprocessing.resize, preprocessing.size
    is_alike = abs(height * most[1] - width * most[0]) < max(height, width)  # within a pixel
    if preprocessing.cuts_padding and shorter == most and is_alike:
        return most
    if isinstance(shorter, int):  # as transformers does, which rounds down
        shorter = min(height, width) if shorter == AS_STORED else shorter
        sides = shorter * height // min(height, width), shorter * width // min(height, width)
        if sides[0] <= most[0] and sides[1] <= most[1]:
            return sides
    scale = min(most[0] / height, most[1] / width)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def _crop_start(length: int, crop: int, floors: bool) -> int:
    """Negative where the crop is the larger, which pads."""
    if length < crop:
        return -((crop - length) // 2)
    return (length - crop) // 2 if floors else round((length - crop) / 2)
