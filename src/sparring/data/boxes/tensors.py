"""Boxes given in Python, as torchvision's detectors take them: a dict for each image."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from sparring.core.errors import InputError, first_line
from sparring.data.boxes.checks import Boxes, Faults, mended
from sparring.data.labels.parsing import Labels
from sparring.data.limits import MAX_CLASSES
from sparring.data.pixels import as_array
from sparring.data.source import Source

Target = Mapping[str, Any]

_FORM = "Give a dict with 'boxes', K x 4 corners in pixels, and 'labels', K class indices."


def is_target(label: object) -> TypeGuard[Target]:
    # torchvision's wrapper of COCO gives an image with no boxes only its id.
    return isinstance(label, Mapping) and ("boxes" in label or "image_id" in label)


def are_targets(y: object) -> TypeGuard[Sequence[object]]:
    return isinstance(y, list | tuple) and any(map(is_target, y[:1]))


def with_targets(source: Source, targets: Sequence[object]) -> Source:
    if len(targets) != len(source):
        raise InputError(
            f"{source.name} has {len(source):,} images but {len(targets):,} dicts of boxes. "
            "Give one for each image."
        )
    faults = Faults()
    boxes = [
        read_target(target, source.size(position), source.describe(position), faults)
        for position, target in enumerate(targets)
    ]
    source.set_boxes(boxes, Labels(), faults.notes())
    return source


def read_target(target: object, size: tuple[int, int], place: str, faults: Faults) -> Boxes:
    if not is_target(target):
        raise InputError(f"The label of {place} is a {type(target).__name__}. {_FORM}")
    given = target.get("boxes", ())
    if (form := getattr(getattr(given, "format", None), "name", "XYXY")) != "XYXY":
        raise InputError(f"The boxes of {place} are {form}. Convert them to XYXY.")
    try:
        corners = as_array(given).astype(np.float64)
        codes = as_array(target.get("labels", ())).astype(np.float64).reshape(-1)
        crowds = as_array(target.get("iscrowd", np.zeros(len(codes)))).astype(bool).reshape(-1)
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(
            f"The boxes or labels of {place} are not numbers ({first_line(error)}). {_FORM}"
        ) from error
    corners = corners.reshape(-1, 4) if corners.size == 0 or corners.shape == (4,) else corners
    if corners.shape != (len(codes), 4) or len(crowds) != len(codes):
        raise InputError(
            f"The boxes of {place} are {corners.shape}, with {len(codes)} labels. {_FORM}"
        )
    if not ((codes >= 0) & (codes < MAX_CLASSES) & (codes == codes.round())).all():
        raise InputError(f"A box of {place} has a label that is no class index. {_FORM}")
    if 0 < corners.max(initial=0) <= 1 and min(size) > 4 and (corners % 1).any():
        raise InputError(f"The boxes of {place} lie in [0, 1]. Multiply them by the image's size.")
    return mended(np.column_stack([corners, codes, crowds]), size, place, faults)
