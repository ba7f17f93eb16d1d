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


def unfitted(image: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
    """A C x H x W image less any padding, in its stored proportions. `frame` is as in a `Batch`.

    With it comes the 2 x 3 matrix that takes a point of the image there.
    """
    frame, sides = frame.cpu(), torch.tensor(image.shape[:0:-1])
    first, last = frame[:2].round().clamp_min(0), frame[2:4].round().minimum(sides)
    stretch = frame[4:].flip(0) / (frame[2:4] - frame[:2])
    size = ((last - first) * stretch / stretch.max()).round().clamp_min(1)
    (left, top), (right, bottom), (width, height) = (e.long().tolist() for e in (first, last, size))
    part = F.interpolate(image[None, :, top:bottom, left:right], (height, width))[0]
    scale = size / (last - first)
    return part, torch.cat([scale.diag(), -(scale * first)[:, None]], 1)
