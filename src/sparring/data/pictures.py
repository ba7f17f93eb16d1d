"""Picture files, decoded as a viewer shows them."""

import io
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from sparring.core.errors import first_line
from sparring.data.limits import MAX_IMAGE_PIXELS
from sparring.data.pixels import Pixels
from sparring.data.source import DamagedImageError, Source

# Pillow reads more, but some of the others start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
# HEIC cannot be decoded. It is listed so that such photos are named, not passed over in silence.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".tif", ".tiff", ".webp", ".jp2", ".avif", ".heic", ".heif"),
)
_TOO_LARGE = f"has more than {MAX_IMAGE_PIXELS:,} pixels, the limit"


def is_picture(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


class PictureSource(Source):
    """A source whose images are picture files, on disk or inside another file."""

    encoded = True

    @abstractmethod
    def locate(self, position: int) -> Path | bytes:
        """The picture's file, or its content."""

    def check(self, position: int) -> None:
        with _opened(self.locate(position)):
            pass

    def stored_size(self, position: int) -> tuple[int, int]:
        """Width and height, from the header alone."""
        with _opened(self.locate(position)) as picture:
            return picture.size

    def read(self, position: int) -> Pixels:
        with _opened(self.locate(position)) as picture:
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


@contextmanager
def _opened(file: Path | bytes) -> Iterator[Image.Image]:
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
