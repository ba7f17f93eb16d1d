"""From settings and picture files to a patch's threat and pixels, and back to a PNG."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from sparring.core.errors import InputError
from sparring.core.preprocessing import Preprocessing
from sparring.data.image_files import as_viewed, opened
from sparring.data.source import DamagedImageError
from sparring.patches.files import TRAINED_FOR, TRAINED_ON, as_png, from_png
from sparring.patches.settings import PatchSettings, proportions
from sparring.threats import Patch, outlines
from sparring.threats.boxed_patch import BoxedPatch
from sparring.threats.patch import TOO_FINE

_OBJECT = 1 / 8  # of the image: the object on which a riding patch is drawn pixel for pixel


@dataclass(frozen=True)
class Drawing:
    """A --mask or a --patch."""

    layers: Tensor  # 4 x h x w: colour, then opacity
    notes: Mapping[str, str]

    @property
    def sha256(self) -> str:
        content = f"{list(self.layers.shape)}".encode() + self.layers.numpy().tobytes()
        return hashlib.sha256(content).hexdigest()

    def png(self) -> bytes:
        own = {key: self.notes[key] for key in (TRAINED_FOR, TRAINED_ON) if key in self.notes}
        return encoded(self.layers[:3], self.layers[3], own)


def read_drawing(file: object, flag: str) -> Drawing:
    """A --mask with no transparent part covers where it is white."""
    if not isinstance(file, str | PathLike):
        raise InputError(f"{flag} is a {type(file).__name__}. Name a PNG file.")
    try:
        with opened(Path(file).expanduser()) as picture:
            notes = {key: text for key, text in picture.info.items() if isinstance(text, str)}
            upright = ImageOps.exif_transpose(picture)
            if upright.has_transparency_data:
                values = np.array(upright.convert("RGBA")).transpose(2, 0, 1)
            else:
                values = np.array(as_viewed(upright))
    except DamagedImageError as error:
        raise InputError(f"Cannot use {file} as {flag}: it {error}. Name a PNG file.") from error
    layers = torch.from_numpy(values) / (255 if values.dtype == np.uint8 else 1)
    if len(layers) < 4:
        layers = torch.cat([layers.expand(3, -1, -1), torch.ones_like(layers[:1])])
    if flag == "--mask" and layers[3].min() == 1:
        layers[3] = layers[:3].mean(0) > 0.5
    if not layers[3].any():
        mend = "Paint the patch's outline white on black, or opaque on transparent."
        raise InputError(f"{file} is empty, so {flag} would cover nothing. {mend}")
    return Drawing(layers.contiguous(), {str(key): text for key, text in notes.items()})


def new_threat(
    settings: PatchSettings, area: float, shape: Preprocessing, mask: Drawing | None
) -> Patch:
    """For a patch that is yet to be trained."""
    assert settings.shape is not None
    pixels = _pixels(settings, area, shape)
    if mask is None and settings.shape != "disc":
        return _threat(
            outlines.rectangle(*proportions(settings.shape), pixels), settings, area, shape
        )
    outline = outlines.disc()[None] if mask is None else outlines.cropped(mask.layers[3:])
    opacity = outlines.scaled(outline, pixels)[0]
    return _threat(_levels(opacity) / 255, settings, area, shape)


def saved_threat(
    png: bytes, settings: PatchSettings, area: float, shape: Preprocessing
) -> tuple[Patch, Tensor]:
    """The threat and the pixels that are scored: those of the 8-bit file, and nothing else."""
    layers = outlines.cropped(torch.from_numpy(from_png(png)).permute(2, 0, 1)) / 255
    pixels = _pixels(settings, area, shape)
    if layers[3].sum() > TOO_FINE**2 * pixels:
        layers = outlines.scaled(layers, pixels)
    colour = layers[:3] if shape.channels == 3 else layers[:3].mean(0, keepdim=True)
    return _threat(layers[3], settings, area, shape), colour.to(settings.device)


def encoded(pixels: Tensor, mask: Tensor, notes: Mapping[str, str]) -> bytes:
    layers = torch.cat([pixels.expand(3, -1, -1), mask[None]]).detach().cpu()
    return as_png(_levels(layers).permute(1, 2, 0).contiguous().numpy(), notes)


def _pixels(settings: PatchSettings, area: float, shape: Preprocessing) -> float:
    return max(1.0, area * math.prod(shape.size) * (1 if settings.on is None else _OBJECT))


def _levels(values: Tensor) -> Tensor:
    return (values * 255).round().to(torch.uint8)


def _threat(mask: Tensor, settings: PatchSettings, area: float, shape: Preprocessing) -> Patch:
    if shape.channels not in (1, 3):
        raise InputError(
            f"The model takes {shape.channels} channels, but a patch is a picture with 1 or 3. "
            "Use a model of grey or RGB images."
        )
    threat = Patch(
        mask.to(settings.device),
        shape.size,
        area,
        rotate=settings.rotate,
        scale=settings.scale,
        tilt=settings.tilt,
        region=settings.region or (0, 0, 1, 1),
        physical=settings.physical,
    )
    if settings.on is None and shape.fit != "letterbox":
        return threat
    own = {each.name: getattr(threat, each.name) for each in fields(threat)}
    return BoxedPatch(**own, padded=shape if settings.on is None else None)
