"""The options of `export`."""

from typing import Any

from sparring.options.declaring import OUTPUT, argument, option
from sparring.options.shared import ModelOptions


class ExportOptions(ModelOptions):
    """Write a model as one ONNX file that takes images in [0, 1]."""

    WITHOUT = ("device",)

    model: Any = argument(
        "A saved folder, timm:NAME, hf:REPO, torchvision:NAME or FILE.py:factory."
    )
    file: Any = argument("The .onnx file to write.")
    overwrite: bool = option(OUTPUT, "Replace the file.", False)
