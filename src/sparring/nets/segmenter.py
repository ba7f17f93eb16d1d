"""`segmenter`: a small U-Net (Ronneberger et al., arXiv 1505.04597) whose skips are added."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_STEM, _WIDTHS = 16, (32, 48, 64, 96)


class Segmenter(nn.Module):
    """Returns N x classes x H x W logits, for images of any size.

    `backbone` is a timm network made with `features_only=True`; without one it has its own.
    """

    def __init__(
        self,
        *,
        channels: int,
        classes: int,
        size: tuple[int, int],
        backbone: nn.Module | None = None,
    ) -> None:
        super().__init__()
        own = _Backbone(channels, max(size)) if backbone is None else None
        self.backbone: Any = backbone if own is None else own
        self.adapters = nn.ModuleList(nn.Identity() for _ in (own.stages if own else ()))
        if backbone is not None:
            info: Any = backbone.feature_info
            levels = zip(info.channels()[-4:], _WIDTHS, strict=False)
            self.adapters = nn.ModuleList(_unit(given, made, 1) for given, made in levels)
        widths = _WIDTHS[: len(self.adapters)]
        self.narrowing = nn.ModuleList(nn.Conv2d(wide, made, 1) for made, wide in pairwise(widths))
        self.merging = nn.ModuleList(_unit(width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        features = self.backbone(x)[-len(self.adapters) :]
        *levels, merged = (adapt(each) for adapt, each in zip(self.adapters, features, strict=True))
        for place, level in reversed(list(enumerate(levels))):
            coarser = F.interpolate(self.narrowing[place](merged), level.shape[2:])
            merged = self.merging[place](level + coarser)
        return F.interpolate(self.head(merged).contiguous(), x.shape[2:], mode="bilinear")


class _Backbone(nn.Module):
    """Its finest level is at a quarter of the size, unless the images are small."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__()
        stride, widths = 1 + (side >= 96), _WIDTHS[: 3 + (side >= 256)]
        self.stem = _unit(channels, _STEM, 2 + stride, stride)
        self.place = nn.Conv2d(2, widths[0], 1)  # where a pixel lies, which no attack can change
        self.stages = nn.ModuleList(
            nn.Sequential(
                nn.MaxPool2d(1 + (side >= 48 or given != _STEM), ceil_mode=True),
                _unit(given, made),
                _unit(made, made),
            )
            for given, made in pairwise((_STEM, *widths))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        h = self.stages[0](self.stem(4 * x - 2))
        sides = (torch.linspace(-1, 1, n, device=h.device, dtype=x.dtype) for n in h.shape[2:])
        levels = [h + self.place(torch.stack(torch.meshgrid(*sides, indexing="ij"))[None])]
        for stage in self.stages[1:]:
            levels.append(stage(levels[-1]))
        return levels


def _unit(given: int, made: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(given, made, kernel, stride, (kernel - stride + 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(made), nn.ReLU(inplace=True))
