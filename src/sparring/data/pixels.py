"""One image as an array: its layout, its range and its digest."""

import hashlib
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.errors import InputError
from sparring.data.limits import check_image_shape

# C x H x W. Integers run from 0 to 255, and floats from 0 to 1.
Pixels = NDArray[Any]

OVERSHOOT = 1e-5  # rounding error beyond [0, 1] that is clamped


def as_array(values: object) -> NDArray[Any]:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def channels_first(image: NDArray[Any], name: str) -> Pixels:
    """A C x H x W view of an image that is C x H x W, H x W x C, H x W or a flattened square."""
    if image.dtype.kind not in "buif":
        raise InputError(f"The images of {name} have the type {image.dtype}. Give uint8 or floats.")
    side = math.isqrt(image.size)
    if image.ndim == 1 and side > 1 and side * side == image.size:
        image = image.reshape(side, side)
    if image.ndim not in (2, 3) or image.size == 0:
        raise InputError(
            f"Each image of {name} has the shape {image.shape}. Give images as N x C x H x W, "
            "N x H x W x C or N x H x W."
        )
    if image.ndim == 2:
        image = image[None]
    elif (first := image.shape[0]) not in (1, 3) and (
        image.shape[2] in (1, 3) or image.shape[2] < first
    ):
        image = image.transpose(2, 0, 1)
    check_image_shape(image.shape, name)
    return image.astype(np.float32) if image.dtype.kind == "b" else image


class PixelRange:
    """The lowest and highest value in the arrays read so far, for floats and for integers."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._bounds: dict[bool, tuple[float, float]] = {}
        self.brightest = 0.0  # on the scale of floats

    def add(self, pixels: Pixels) -> None:
        floats, low, high = pixels.dtype.kind == "f", float(pixels.min()), float(pixels.max())
        lowest, highest = self._bounds.get(floats, (low, high))
        self._bounds[floats] = np.minimum(low, lowest), np.maximum(high, highest)  # NaN stays
        self.brightest = max(self.brightest, high if floats else high / 255)

    def check(self) -> None:
        for floats, (low, high) in self._bounds.items():
            _check_range(low, high, floats=floats, name=self._name)


def _check_range(low: float, high: float, *, floats: bool, name: str) -> None:
    """Refuse values that are not pixels, since eps would then mean something else."""
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError(f"{name} has pixels that are NaN or infinite. Mend or drop those images.")
    if low >= -OVERSHOOT and high <= (1 if floats else 255) + OVERSHOOT:
        return
    seen = f"The pixels of {name} run from {low:.6g} to {high:.6g}"
    if not floats:
        raise InputError(f"{seen}, but integers must lie in 0..255. Give floats in [0, 1].")
    if low > -0.25 and high < 1.25:
        raise InputError(f"{seen}, a little outside [0, 1]. Clip them to [0, 1].")
    if low >= 0 and 16 < high < 256:
        raise InputError(f"{seen}, but floats must lie in [0, 1]. Divide by 255, or give uint8.")
    raise InputError(
        f"{seen}, so they look already normalised, and eps would mean something else. "
        "Give pixels in [0, 1], and the normalisation as --mean and --std."
    )


def in_range(pixels: Pixels, name: str) -> Pixels:
    """The image as uint8, or as float32 in [0, 1]."""
    if pixels.dtype == np.uint8:
        return pixels
    floats = pixels.dtype.kind == "f"
    _check_range(float(pixels.min()), float(pixels.max()), floats=floats, name=name)
    return pixels.astype(np.float32).clip(0, 1) if floats else pixels.astype(np.uint8)


def as_uint8_if_lossless(pixels: Pixels) -> Pixels:
    """Floats that came from 8-bit pixels go back to them; others stay as they are."""
    if pixels.dtype == np.uint8:
        return pixels
    scaled = pixels * 255
    levels: Pixels = scaled.round()
    return levels.astype(np.uint8) if np.abs(scaled - levels).max() < 1e-4 else pixels


def digest(pixels: Pixels) -> str:
    """16 hex digits, equal for equal pixels whether they were stored as uint8 or as floats."""
    content = as_uint8_if_lossless(pixels).tobytes()
    return hashlib.sha256(str(pixels.shape).encode() + content).hexdigest()[:16]
