"""How much data is accepted. Sizes are checked from headers, before anything is allocated."""

import math
from collections.abc import Sequence

from sparring.core.errors import InputError

MAX_IMAGE_PIXELS = 150_000_000  # of one image
MAX_ROWS = 20_000_000  # images in one source
MAX_CLASSES = 1_000_000  # classes
MAX_AXES = 8  # axes of a stored array
MAX_BOXES = 2_000  # boxes on one image
MAX_BOX_FILE_BYTES = 16 * 2**20  # of one image's boxes, or a list of images
MAX_YAML_BYTES = 2**18  # of data.yaml
MAX_ARRAY_BYTES = 256 * 2**30  # of one stored array or Parquet file, unpacked
MAX_LOADED_BYTES = 4 * 2**30  # of an array that must be read whole: labels, or Fortran order


def check_rows(count: int, name: str) -> None:
    if count == 0:
        raise InputError(f"{name} holds no images. Give data with at least one.")
    if count > MAX_ROWS:
        raise InputError(f"{name} has more than {MAX_ROWS:,} rows, the limit. Give a part of it.")


def check_boxes(count: int, place: str) -> None:
    if count > MAX_BOXES:
        raise InputError(
            f"There are more than {MAX_BOXES:,} boxes in {place}, the limit for an image. "
            "Cut the image into tiles."
        )


def check_axes(shape: Sequence[int], name: str) -> None:
    """Of a stored array. Where one length is 0, the array's size does not bound the others."""
    if len(shape) > MAX_AXES or math.prod(filter(None, shape)) >= 2**60:
        raise InputError(f"{name} declares an array of a shape that none can have. Write it again.")


def check_bytes(size: int, limit: int, name: str) -> None:
    if size > limit:
        raise InputError(
            f"{name} declares {size / 2**30:,.1f} GiB, and the limit is {limit / 2**30:g} GiB. "
            "If the file is not damaged, give a part of it."
        )


def check_image_shape(shape: Sequence[int], name: str) -> None:
    """`shape` is C x H x W. An image may hold as many values as the largest RGB picture."""
    if math.prod(shape[1:]) > MAX_IMAGE_PIXELS or math.prod(shape) > 3 * MAX_IMAGE_PIXELS:
        raise InputError(
            f"{name} has images of shape {tuple(shape)}, and the limit is "
            f"{MAX_IMAGE_PIXELS:,} pixels of 3 channels. Scale them down."
        )
