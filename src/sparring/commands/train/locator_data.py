"""Data for a patch locator: any images, with made-up patches on them and a box around each."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core import randomness
from sparring.core.preprocessing import Preprocessing
from sparring.data import Source
from sparring.data.labels.parsing import Labels
from sparring.data.pixels import Pixels
from sparring.data.resizing import fit
from sparring.threats import Patch, outlines

_FEWEST = {"train": 2000, "test": 200}  # a small set is used several times, with other patches
_BARE = 0.2  # the share of images that get none
_AREAS = (0.2, 0.35, 0.6, 1.0, 1.5)  # of --area
_LONGEST_SIDE = 224


class Pasted(Source):
    def __init__(self, source: Source, split: str, area: float | None, seed: int) -> None:
        assert area is not None
        count = max(len(source.positions), _FEWEST[split])
        super().__init__(f"{source.name}, with made-up patches", count, None)
        channels, *sides = source.shape
        height, width = (round(n * min(1, _LONGEST_SIDE / max(sides))) for n in sides)
        self._source, self._shape = source, Preprocessing(channels, (height, width))
        self.encoded = True  # so that a --size may differ
        self._keys = randomness.derive(torch.arange(count), seed, "pasted", split)
        shapes = [outlines.disc(), torch.ones(64, 64)]
        # The largest that can be turned every way within the image.
        most = 0.45 * min(height, width) / max(height, width)
        areas = [min(max(area * share, 4 / (height * width)), most) for share in _AREAS]
        self._threats = [
            Patch(outlines.scaled(mask[None], own * height * width)[0], (height, width), own, 45)
            for mask in shapes
            for own in areas
        ]
        self.set_boxes([self._box(at) for at in range(count)], Labels(names=("patch",)))

    def read(self, position: int) -> Pixels:
        positions = self._source.positions
        pixels = fit(self._source.read(positions[position % len(positions)]), self._shape)
        x = torch.tensor(pixels / np.float32(255 if pixels.dtype == np.uint8 else 1))[None]
        key = self._keys[position, None]
        if (threat := self._threat(key)) is not None:
            x = threat.apply(x, _texture(key, x.shape[1], threat.mask.shape), threat.sample(key))
        return (255 * x[0]).round().byte().numpy()

    def _threat(self, key: Tensor) -> Patch | None:
        bare, which = randomness.uniform(key, (2,))[0].tolist()
        return None if bare < _BARE else self._threats[int(which * len(self._threats))]

    def _box(self, position: int) -> np.ndarray:
        key = self._keys[position, None]
        if (threat := self._threat(key)) is None:
            return np.empty((0, 6), np.float32)
        return F.pad(threat.boxes(threat.sample(key)), (0, 2)).numpy()


def _texture(key: Tensor, channels: int, size: torch.Size) -> Tensor:
    """Noise at every scale, in random proportions, from faint to as vivid as a trained patch."""
    octaves = max(1, math.ceil(math.log2(max(size))))
    draws = randomness.uniform(randomness.derive(key, "texture"), (octaves + 2 + channels,))[0]
    field = torch.zeros(1, channels, *size)
    for octave in range(octaves):
        shape = (channels, *(math.ceil(side / 2**octave) for side in size))
        noise = randomness.normal(randomness.derive(key, "octave", octave), shape)
        field += draws[octave] ** 2 * F.interpolate(noise, size, mode="bicubic")
    field = field.lerp(field.mean(1, keepdim=True), float(draws[octaves]) ** 2)
    contrast = 0.1 * 10 ** draws[octaves + 1]
    middle = 0.3 + 0.4 * draws[-channels:, None, None]
    return (middle + contrast * field[0] / field.std().nan_to_num(1).clamp_min(1e-6)).clamp_(0, 1)
