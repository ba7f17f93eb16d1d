"""Picture files, decoded as a viewer shows them."""

import io
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sparring.core.errors import first_line
from sparring.data.limits import MAX_IMAGE_PIXELS
from sparring.data.pixels import Pixels
from sparring.data.source import DamagedImageError, Source

# Pillow reads more, but some of the others start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
# HEIC cannot be decoded. It is listed so that such photos are named, not passed over in silence.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".tif", ".tiff", ".webp", ".jp2", ".avif", ".heic", ".heif"),
)
_TOO_LARGE = f"has more than {MAX_IMAGE_PIXELS:,} pixels, the limit"


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


class PictureSource(Source):
    """A source whose images are picture files, on disk or inside another file."""

    encoded = True

    @abstractmethod
    def locate(self, position: int) -> Path | bytes:
        """The picture's file, or its content."""

    def size(self, position: int) -> tuple[int, int]:
        return self.view(position)[0]

    def view(self, position: int) -> tuple[tuple[int, int], int]:
        """The upright height and width, and the EXIF orientation, without decoding."""
        with opened(self.locate(position)) as picture:
            orientation = orientation_of(picture)
            # Pillow gives a TIFF's size upright, and any other's as it is stored.
            turned = orientation >= 5 and picture.format != "TIFF"
            return picture.size if turned else picture.size[::-1], orientation

    def read(self, position: int) -> Pixels:
        with opened(self.locate(position)) as picture:
            return as_viewed(picture)

    def stored_bytes(self, position: int) -> bytes:
        file = self.locate(position)
        with _damage_named():
            return file if isinstance(file, bytes) else file.read_bytes()


def as_viewed(picture: Image.Image) -> Pixels:
    """Upright, grey or RGB, and on white where it is transparent. 16 bits become floats."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode == "F" or picture.mode.startswith("I"):
        full = 1 if picture.mode == "F" else 65535
        values = np.asarray(picture).astype(np.float32)[None]
        if not (values.min() >= 0 and values.max() <= full):
            raise DamagedImageError(
                f"has values from {values.min():g} to {values.max():g}, outside 0 to {full}"
            )
        return values / np.float32(full)
    grey = picture.mode in ("1", "L", "LA")
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if grey:
        return np.asarray(picture.convert("L"))[None]
    return np.asarray(picture.convert("RGB")).transpose(2, 0, 1)


def orientation_of(picture: Image.Image) -> int:
    exif = picture.getexif
    if picture.format == "PNG" and not _has_late_metadata(picture):
        exif = partial(Image.Image.getexif, picture)  # a PNG's own method decodes it to look
    orientation = exif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _has_late_metadata(png: Any) -> bool:
    """Whether the pixels are followed by anything but the file's end."""
    offset = png.tile[0].offset - 8
    while True:  # a chunk is 4 bytes of length, 4 of kind, its content and 4 of checksum
        png.fp.seek(offset)
        head = png.fp.read(8)
        if head[4:] != b"IDAT":
            return head[4:] not in (b"IEND", b"")
        offset += int.from_bytes(head[:4]) + 12


@contextmanager
def opened(file: Path | bytes) -> Iterator[Image.Image]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles it if it is rotated.
    with (
        _damage_named(),
        io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # about odd metadata, and sizes below our own limit
        with Image.open(stream, formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_IMAGE_PIXELS:
                raise DamagedImageError(_TOO_LARGE)
            yield picture


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (DamagedImageError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise DamagedImageError(f"does not exist (looked for {error.filename})") from error
    except Image.DecompressionBombError as error:
        raise DamagedImageError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise DamagedImageError("is not a picture in a known format, such as PNG") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise DamagedImageError(f"cannot be read ({first_line(error)})") from error
