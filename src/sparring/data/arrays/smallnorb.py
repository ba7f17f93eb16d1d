"""smallNORB's binary files, plain or gzipped. Despite their suffix, they are not MATLAB's.

A file is a type code, the number of axes and at least three axis lengths, all little-endian int32,
and then the values in C order. A dat file holds N x 2 x H x W bytes, and a cat file N int32.
"""

import re
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from sparring.core.errors import InputError, damaged_file
from sparring.data.arrays.on_disk import Header, StoredArray, read_fields
from sparring.data.labels.parsing import Labels, labels_from_array
from sparring.data.paths import by_prefix
from sparring.data.source import ArraySource, Source

_CLASSES = ("animal", "human", "airplane", "truck", "car")
_CAMERAS = 2
SMALLNORB_IMAGES = re.compile(r"(.*)-dat\.mat(\.gz)?", re.IGNORECASE)
_LABELS = re.compile(r"(.*)-cat\.mat(\.gz)?", re.IGNORECASE)
_NOT_IMAGES = re.compile(r"(.*)-(cat|info)\.mat(\.gz)?", re.IGNORECASE)
# The type code, type and number of axes of each kind of file.
_KINDS = {"dat": (0x1E3D4C55, "u1", 4), "cat": (0x1E3D4C54, "<i4", 1)}


def refuse_other_mat(path: Path) -> None:
    """Refuse a .mat file that is not named as smallNORB's images are."""
    if match := _NOT_IMAGES.fullmatch(path.name):
        raise InputError(f"{path} holds no images. Give its folder, or {match[1]}-dat.mat[.gz].")
    if path.name.lower().endswith((".mat", ".mat.gz")):
        raise InputError(
            f"{path} is not named as smallNORB's *-dat.mat, and MATLAB files cannot be read. "
            "Restore its name, or save its arrays with numpy.savez(file, x=images, y=labels)."
        )


def open_smallnorb(path: Path, *, labelled: bool = True) -> Source:
    """Image 2i is the left camera's of pair i, and image 2i + 1 the right one's."""
    images = StoredArray(path, partial(_read_header, "dat"))
    pairs, cameras, height, width = images.shape
    if cameras != _CAMERAS:
        raise damaged_file(path, f"its shape is {images.shape}, not N x 2 x H x W")
    name = by_prefix(path.parent, _LABELS).get(SMALLNORB_IMAGES.sub(r"\1", path.name))
    labels = _read_labels(path.with_name(name), pairs, path) if name and labelled else None
    shape = (pairs * _CAMERAS, 1, height, width)
    return ArraySource(str(path), shape, lambda i: images[i // 2][i % 2, None], labels)


def _read_labels(path: Path, pairs: int, images: Path) -> Labels:
    file = StoredArray(path, partial(_read_header, "cat"))
    if file.shape[0] != pairs:
        raise InputError(
            f"{path} has {file.shape[0]:,} labels, but {images.name} has {pairs:,} pairs of "
            "images. Take both files from the same download."
        )
    return labels_from_array(file.whole.repeat(_CAMERAS), str(path), _CLASSES)


def _read_header(kind: str, stream: IO[bytes], path: Path) -> Header:
    code, dtype, axes = _KINDS[kind]
    start = stream.read(4)
    if start == b"MATL":
        raise InputError(
            f"{path} is a MATLAB file, which smallNORB's are not. Give the original files, or "
            "save its arrays with numpy.savez(file, x=images, y=labels)."
        )
    if start != code.to_bytes(4, "little"):
        raise damaged_file(path, f"it does not start as a smallNORB {kind} file does")
    # Read as unsigned, a negative length fails the size checks.
    found, *lengths = read_fields(stream, f"<{1 + max(3, axes)}I", path)
    if found != axes:
        raise damaged_file(path, f"it declares {found:,} axes, and a {kind} file has {axes}")
    return tuple(lengths[:axes]), False, np.dtype(dtype)
