"""Images that are tensors already, as pictures and in other shapes."""

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


def as_picture(image: Tensor) -> Image.Image:
    """A 1 x H x W or 3 x H x W image in [0, 1] as an 8-bit picture."""
    pixels = (image * 255).round().to("cpu", torch.uint8).permute(1, 2, 0).squeeze(2)
    return Image.fromarray(pixels.numpy())


def resized(x: Tensor, shape: tuple[int, int, int], *, antialias: bool = False) -> Tensor:
    """A batch, differentiably, in the channels and size that another model takes."""
    if x.shape[1] != shape[0]:
        x = x.mean(1, keepdim=True).expand(-1, shape[0], -1, -1)
    if x.shape[2:] == shape[1:]:
        return x
    return F.interpolate(x, shape[1:], mode="bilinear", antialias=antialias)
