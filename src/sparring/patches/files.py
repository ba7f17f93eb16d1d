"""A patch as files: an 8-bit RGBA PNG, and a PDF that prints at a known size."""

import io
import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

PATCH_FILE = re.compile(r"patch(-\d[\d.e-]*)?\.(png|pdf)")
# Text within the PNG, by which a later run can warn of a slip.
TRAINED_FOR, TRAINED_ON = "Sparring target", "Sparring data"

_A4 = (21.0, 29.7)  # centimetres, as is all that follows
_MARGIN, _FOOT, _RULER = 1.0, 2.5, 5.0
_INCH = 2.54


def patch_name(area: float | None) -> str:
    return "patch.png" if area is None else f"patch-{area:g}.png"


def as_png(rgba: NDArray[np.uint8], notes: Mapping[str, str]) -> bytes:
    """From h x w x 4."""
    text, file = PngImagePlugin.PngInfo(), io.BytesIO()
    for key, value in notes.items():
        text.add_text(key, value)
    Image.fromarray(rgba).save(file, "PNG", pnginfo=text)
    return file.getvalue()


def from_png(png: bytes) -> NDArray[np.uint8]:
    """To h x w x 4. Raises `ValueError` for anything that `as_png` would not have written."""
    try:
        with Image.open(io.BytesIO(png), formats=["PNG"]) as picture:
            if picture.mode == "RGBA":
                return np.array(picture)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        pass
    raise ValueError("it is not an RGBA PNG")


def as_pdf(png: bytes, width: float) -> bytes:
    """The patch `width` centimetres wide, on A4 where it fits, with a ruler to check it by."""
    import matplotlib.style
    from matplotlib.figure import Figure

    rgba = from_png(png)
    height = width * rgba.shape[0] / rgba.shape[1]
    page = max(_A4[0], width + 2 * _MARGIN), max(_A4[1], height + 2 * _MARGIN + _FOOT)
    left, bottom = (page[0] - width) / 2, (page[1] + _FOOT - height) / 2
    with matplotlib.style.context("default"):
        figure = Figure(figsize=(page[0] / _INCH, page[1] / _INCH))
        axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
        # With no interpolation the file holds the pixels themselves.
        box = (left, left + width, bottom, bottom + height)
        axes.imshow(rgba, extent=box, interpolation="none", aspect="auto")
        start = (page[0] - _RULER) / 2
        marks = start + np.arange(_RULER + 1)
        axes.plot(marks, [_FOOT] * len(marks), color="black", linewidth=0.6, marker="|")
        caption = (
            f"The patch is {width:.3g} x {height:.3g} cm. Print at actual size: "
            f"the ruler must measure {_RULER:g} cm."
        )
        axes.text(page[0] / 2, _FOOT - 0.8, caption, ha="center", fontsize=9)
        # A patch is trained for a limited turn, and once cut out it no longer shows its top.
        axes.text(page[0] / 2, bottom + height + 0.3, "This side up", ha="center", fontsize=9)
        axes.set(xlim=(0, page[0]), ylim=(0, page[1]))
        file = io.BytesIO()
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()
