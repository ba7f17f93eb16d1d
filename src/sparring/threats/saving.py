"""What saving does to an image: 8-bit pixels, and JPEG."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sparring.core.rows import choose, in_float64
from sparring.threats.ball import Ball

_SLACK = 1e-5  # of a level: k / 255 is not exact in float32


def to_8_bits(ball: Ball, x: Tensor, point: Tensor) -> Tensor:
    """A point near `point` whose values are multiples of 1/255, inside the ball if one is found."""
    if ball.norm == "linf":
        exact = in_float64(x)
        low = ((exact - ball.eps) * 255 - 2 * _SLACK).ceil().float().to(x.device)
        high = ((exact + ball.eps) * 255 + 2 * _SLACK).floor().float().to(x.device)
        return torch.clamp((point * 255).round(), low, high).clamp_(0, 255) / 255
    rounded = (point * 255).round() / 255
    for share in (0.995, 0.98, 0.95, 0.9, 0.8, 0.65, 0.5):
        if (inside := ball.contains(x, rounded)).all():
            break
        rounded = choose(inside, rounded, (torch.lerp(x, point, share) * 255).round() / 255)
    return rounded


def has_room(ball: Ball, x: Tensor) -> Tensor:
    """False for an image whose ball is known to hold only one 8-bit picture."""
    if ball.norm != "linf":
        return torch.ones(len(x), dtype=torch.bool, device=x.device)
    return (to_8_bits(ball, x, x - 1) != to_8_bits(ball, x, x + 1)).flatten(1).any(1)


def through_jpeg(images: Tensor, quality: int) -> Tensor:
    """Each image saved as JPEG and read back. Channels other than RGB are saved one by one."""
    planes = images if images.shape[1] == 3 else images.reshape(-1, 1, *images.shape[2:])
    results = (planes * 255).round().to("cpu", torch.uint8).permute(0, 2, 3, 1).numpy()
    for pixels in results:
        file = io.BytesIO()
        Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).save(
            file, "JPEG", quality=quality
        )
        with Image.open(file) as picture:
            pixels[:] = np.asarray(picture).reshape(pixels.shape)
    restored = torch.from_numpy(results).permute(0, 3, 1, 2).reshape(images.shape)
    return restored.to(images.device) / 255
