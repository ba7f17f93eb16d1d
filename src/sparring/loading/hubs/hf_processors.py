"""Reading preprocessing off an image processor of the transformers library."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor

from sparring.core.errors import InputError, Note
from sparring.core.preprocessing import Preprocessing
from sparring.loading.configuration import Configuration
from sparring.loading.hubs.timm_models import timm_preprocessing

_CONVNEXT_WARPS_FROM = 384
_APPROXIMATED = ("Donut", "Perceiver", "TextNet")  # they pad, crop first, or do not crop


def read_processor(processor: Any, channels: int) -> tuple[Configuration, bool]:
    """The processor's geometry and normalisation, and whether it puts blue first.

    Processors scale, shift and flip under many different settings, so those are measured on
    plain images rather than read.
    """
    if hasattr(processor, "data_config"):  # a wrapped timm model
        settings = processor.data_config
        geometry, notes = timm_preprocessing(settings)
        return Configuration(geometry, settings["mean"], settings["std"], notes=notes), False

    def processed(colour: str) -> Tensor:
        image = Image.new("L" if channels == 1 else "RGB", (256, 256), colour)
        pixels: Tensor = processor(images=image, return_tensors="pt")["pixel_values"][0]
        return pixels.double()

    def middle(pixels: Tensor) -> Tensor:
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    blank = processed("black")
    if blank.ndim != 3:
        raise InputError(
            f"{type(processor).__name__} does not make whole images of its input. Wrap the model "
            "in a module that takes N x C x H x W images, and name that: FILE.py:factory."
        )
    black, white, red = middle(blank), middle(processed("white")), middle(processed("red"))
    std = 1 / (white - black)
    mean = -black * std
    blue_first = len(red) == 3 and int(((red - black) * std).argmax()) == 2
    if blue_first:
        mean, std = mean.flip(0), std.flip(0)

    preprocessing = None
    warnings: tuple[Note, ...] = ()
    if processor.do_resize or getattr(processor, "do_center_crop", False):
        resample = getattr(processor, "resample", None)
        method = Image.Resampling.BILINEAR if resample is None else Image.Resampling(int(resample))
        interpolation: Any = method.name.lower()
        size = (blank.shape[1], blank.shape[2])
        resize = _resize(processor) if processor.do_resize else None
        preprocessing = Preprocessing(len(blank), size, resize, interpolation, resize != size)
        if resize is None or type(processor).__name__.startswith(_APPROXIMATED):
            message = "The model's way of resizing is approximated by a resize and a centre crop."
            warnings = (("preprocessing-approximated", message),)
    mean, std = _tidied(mean), _tidied(std)
    return Configuration(preprocessing, mean.tolist(), std.tolist(), notes=warnings), blue_first


def _tidied(values: Tensor) -> Tensor:
    """Drop the rounding error of measuring, where the true value has few digits."""
    short = values.round(decimals=4)
    return torch.where((short - values).abs() < 1e-6, short, values)


def _resize(processor: Any) -> int | tuple[int, int] | None:
    """The size before the centre crop."""
    family, size = type(processor).__name__, processor.size
    shortest, height, width = (size.get(key) for key in ("shortest_edge", "height", "width"))
    if before_crop := getattr(processor, "resize_short", None):
        return int(before_crop)
    if family.startswith("Perceiver"):
        return int(processor.crop_size["height"])
    if family.startswith("ConvNext") and shortest >= _CONVNEXT_WARPS_FROM:
        return (shortest, shortest)
    if family.startswith("Levit") and shortest:
        return int(256 / 224 * shortest)
    if family.startswith(("ConvNext", "PoolFormer")) and processor.crop_pct:
        if shortest or height == width:
            return int((shortest or height) / processor.crop_pct)
        return (int(height / processor.crop_pct), int(width / processor.crop_pct))
    if shortest:
        return int(shortest)
    return (height, width) if height and width else None
