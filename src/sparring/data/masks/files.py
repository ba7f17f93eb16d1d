"""One mask, from a picture file or an array."""

from collections.abc import Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps

from sparring.core.errors import InputError
from sparring.data.image_files import opened, orientation_of
from sparring.data.labels.options import LabelOptions
from sparring.data.masks.coding import Masks, Stored
from sparring.data.masks.legends import colour_keys
from sparring.data.pixels import as_array
from sparring.data.source import DamagedImageError, Source

_MASK_KEYS = ("mask", "masks", "segmentation", "annotation", "seg")  # of arrays and columns
_MOST_FLAT = 0.01  # of a JPEG's pixels, in flat areas that are neither black nor white


def read_mask(file: Path, size: tuple[int, int], orientation: int) -> Stored:
    """Upright, for a picture of this upright size and EXIF orientation."""
    try:
        with opened(file) as picture:
            is_lossy, is_tagged = picture.format == "JPEG", orientation_of(picture) != 1
            picture = ImageOps.exif_transpose(picture)
            palette = None
            if picture.mode in ("P", "PA"):
                colours = np.array(picture.getpalette() or []).reshape(-1, 3)
                palette = colour_keys(np.pad(colours, ((0, 256 - len(colours)), (0, 0))))
                values = np.asarray(picture.getchannel(0))
            elif len(picture.getbands()) == 1:
                values = whole_numbers(np.asarray(picture))
            elif is_lossy:
                values = np.asarray(picture.convert("RGB")).max(2)
            else:
                rgba = np.asarray(picture.convert("RGBA"))
                values, shown = colour_keys(rgba[..., :3]), rgba[..., 3] > 0
                # Black may be drawn on a clear ground.
                values = values * shown if values.any() or shown.all() else rgba[..., 3]
            values = _black_or_white(values) if is_lossy else values
    except DamagedImageError as error:
        raise DamagedImageError(f"has a mask, {file.name}, that {error}") from error
    return Stored(values if is_tagged else turned(values, size, orientation), palette)


def turned(values: NDArray[Any], size: tuple[int, int], orientation: int) -> NDArray[Any]:
    """A mask with no tag was drawn on its picture as shown or as stored. Only sizes tell which."""
    if orientation > 1 and (orientation < 5 or size[0] == size[1]):
        raise DamagedImageError(
            "has an EXIF tag that turns it, and its mask has none, so it is not known which way up "
            "the mask is (save both upright, with no tag)"
        )
    if orientation == 1 or values.shape != size[::-1]:
        return values
    return values.T[:: -1 if orientation > 6 else 1, :: -1 if orientation in (6, 7) else 1]


def whole_numbers(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "f" and not (values == values.round()).all():
        raise DamagedImageError(
            "has fractions in it (do not blend a mask as it is resized, or divide it by 255)"
        )
    return values.astype(np.int32) if values.dtype.kind in "fb" else values


def _black_or_white(values: NDArray[Any]) -> NDArray[Any]:
    """JPEG blurs the edges of a mask of two levels, and ruins any other."""
    grey = (values > 0) & (values < 250)
    flat = grey[2:, 2:] & (values[2:, 2:] == values[:-2, 2:]) & (values[2:, 2:] == values[2:, :-2])
    if (flat & (values[2:, 2:] == values[1:-1, 1:-1])).sum() > _MOST_FLAT * values.size:
        raise DamagedImageError("is a JPEG, which blurs its classes (write the masks as PNG)")
    return np.where(values > 127, 255, 0)


def label_keys(usual: Sequence[str], options: LabelOptions) -> tuple[str, ...]:
    """The names under which labels are looked for, the likeliest first."""
    return (*_MASK_KEYS, *usual) if options.kind == "masks" else (*usual, *_MASK_KEYS)


def are_masks(shape: Sequence[int], options: LabelOptions) -> bool:
    """Whether labels of this shape, for one image, are to be read as masks."""
    is_wanted = options.kind in (None, "any", "masks") and not options.no_labels
    return is_wanted and len(shape) in (2, 3) and sum(length > 1 for length in shape) > 1


def with_mask_arrays(source: Source, rows: Any, options: LabelOptions) -> Source:
    """`rows` holds, or gives, each image's label: H x W, with or without a channel axis."""
    if isinstance(rows, Sized) and len(rows) != len(source):
        raise InputError(
            f"{source.name} has {len(source):,} images but {len(rows):,} masks. Pair them."
        )
    row = rows if callable(rows) else rows.__getitem__

    def read(position: int) -> Stored:
        try:
            return Stored(_as_mask(as_array(row(position))))
        except DamagedImageError as error:
            raise DamagedImageError(f"has a mask that {error}") from error

    try:
        read(0)
    except DamagedImageError as error:
        raise InputError(f"The first image of {source.name} {error}. Give it classes.") from error
    Masks(source, read, options)
    return source


def _as_mask(array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif":
        raise DamagedImageError(f"has the shape {array.shape} and the type {array.dtype}")
    array = whole_numbers(array)
    if array.ndim == 3:
        array = np.moveaxis(array, 0, -1) if array.shape[0] <= array.shape[2] else array
        if array.shape[2] in (1, 3) and (array == array[..., :1]).all():  # as OpenCV reads grey
            return array[..., 0]
        if array.min() == 0 and array.sum(2).max() == 1:  # one-hot, with no 1 for no class
            return np.where(array.any(2), array.argmax(2), -1)
        if array.shape[2] != 3 or array.max() == 1:
            raise DamagedImageError("has several channels, and is not one-hot")
        array = colour_keys(array)
    return array
