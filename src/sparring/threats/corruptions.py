"""Ordinary damage to an image, at five strengths. No attacker chooses it.

ImageNet-C's are those of Hendrycks and Dietterich (arXiv 1903.12261), as `imagecorruptions` makes
them at any size. Five basic ones need no library.
"""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from sparring.core import randomness
from sparring.core.errors import import_extra
from sparring.threats.saving import through_jpeg

STRENGTHS = 5
_SMALLEST_SIDE = 32  # that the library takes
_SEEDED = ("impulse_noise", "glass_blur")  # which draw from generators of their own


class _Basic(NamedTuple):
    change: Callable[[Tensor, Tensor, float], Tensor]  # (x, keys, level)
    levels: tuple[float, ...]  # mildest first


def _noise(x: Tensor, keys: Tensor, deviation: float) -> Tensor:
    return x + deviation * randomness.normal(randomness.derive(keys, "noise"), x.shape[1:])


def _blur(x: Tensor, keys: Tensor, deviation: float) -> Tensor:
    deviation *= max(1, min(x.shape[2:]) / 64)  # so that a large image loses as much as a small one
    radius = math.ceil(3 * deviation)
    offsets = torch.arange(-radius, radius + 1, device=x.device)
    kernel = (-0.5 * (offsets / deviation) ** 2).softmax(0)
    planes = F.pad(x.reshape(-1, 1, *x.shape[2:]), [radius] * 4, mode="replicate")
    return F.conv2d(F.conv2d(planes, kernel.view(1, 1, -1, 1)), kernel.view(1, 1, 1, -1)).view_as(x)


def _contrast(x: Tensor, keys: Tensor, kept: float) -> Tensor:
    return torch.lerp(x.mean((2, 3), keepdim=True), x, kept)


_BASIC = {
    "noise": _Basic(_noise, (0.04, 0.08, 0.12, 0.18, 0.26)),
    "blur": _Basic(_blur, (0.5, 0.75, 1.0, 1.5, 2.0)),
    "brightness": _Basic(lambda x, keys, added: x + added, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "contrast": _Basic(_contrast, (0.75, 0.5, 0.35, 0.2, 0.1)),
    "jpeg": _Basic(lambda x, keys, quality: through_jpeg(x, int(quality)), (60, 35, 20, 12, 7)),
}


def corruption_names(imagenet_c: bool) -> Sequence[str]:
    return list(_library().get_corruption_names("common") if imagenet_c else _BASIC)


def corrupted(
    x: Tensor, keys: Tensor, reach: Tensor, name: str, place: int, imagenet_c: bool
) -> Tensor:
    """At the strength `place` + 1. `reach` is False on a letterbox's padding, which stays."""
    if not imagenet_c:
        return _BASIC[name].change(x, keys, _BASIC[name].levels[place]).clamp(0, 1).where(reach, x)
    images = (x * 255).round().to("cpu", torch.uint8).permute(0, 2, 3, 1).numpy()
    seeds = (randomness.derive(keys, name, place) & (2**32 - 1)).tolist()
    with _contained():
        for image, inside, seed in zip(images, reach[:, 0].cpu().numpy(), seeds, strict=True):
            part = np.ix_(inside.any(1), inside.any(0))  # or the padding would bleed into it
            if inside.any():
                image[part] = _by_library(image[part], name, place + 1, seed)
    damaged = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous().to(x.device) / 255
    return damaged.where(reach, x)


def _by_library(image: NDArray[np.uint8], name: str, strength: int, seed: int) -> NDArray[np.uint8]:
    """H x W x C. A small image is mirrored outwards and cut back, so pixels keep their size."""
    height, width, channels = image.shape
    if (
        channels != 3
    ):  # each as a grey image. A mix of the result's channels would average noise away
        planes = (np.repeat(image[..., [each]], 3, 2) for each in range(channels))
        return np.stack([_by_library(each, name, strength, seed)[..., 1] for each in planes], 2)
    top, left = (max(0, _SMALLEST_SIDE + 1 - side) // 2 for side in (height, width))
    padded = np.pad(image, ((top, top), (left, left), (0, 0)), "symmetric")
    np.random.seed(seed)
    own = {"seed": seed} if name in _SEEDED else {}
    damaged: NDArray[np.uint8] = _library().corrupt(padded, strength, name, **own)
    return damaged[top : top + height, left : left + width]


@contextmanager
def _contained() -> Iterator[None]:
    """The library draws from NumPy's global generator, prints, and would use every core."""
    opencv, state = _library().cv2, np.random.get_state()
    threads = opencv.getNumThreads()
    opencv.setNumThreads(torch.get_num_threads())
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        np.random.set_state(state)
        opencv.setNumThreads(threads)


def _library() -> ModuleType:
    return import_extra("imagecorruptions", extra="corruptions", needed_for="ImageNet-C")
