"""`segmenter`: a small U-Net (Ronneberger et al., arXiv 1505.04597) whose skips are added."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WIDTHS = (32, 64, 96, 128)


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
        stride = 4 if max(size) >= 96 else 2 if max(size) >= 48 else 1  # of the finest level
        self.backbone = _Backbone(channels, stride) if backbone is None else backbone
        self.adapters = nn.ModuleList(nn.Identity() for _ in _WIDTHS)
        if backbone is not None:
            features: Any = backbone
            levels = zip(features.feature_info.channels()[-4:], _WIDTHS, strict=False)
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
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        # One wide step, as layers at the full size would cost more than all the others.
        self.stem = _unit(channels, _WIDTHS[0], max(3, 2 * stride), stride)
        self.place = nn.Conv2d(2, _WIDTHS[0], 1)  # where a pixel lies, which no attack can change
        self.halving = nn.ModuleList(_unit(*widths, stride=2) for widths in pairwise(_WIDTHS))
        self.residuals = nn.ModuleList(_unit(width, width) for width in _WIDTHS[1:])

    def forward(self, x: Tensor) -> list[Tensor]:
        h = self.stem(4 * x - 2)
        sides = (torch.linspace(-1, 1, n, device=h.device, dtype=x.dtype) for n in h.shape[2:])
        levels = [h + self.place(torch.stack(torch.meshgrid(*sides, indexing="ij"))[None])]
        for halve, residual in zip(self.halving, self.residuals, strict=True):
            h = halve(levels[-1])
            levels.append(h + residual(h))
        return levels


def _unit(given: int, made: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(given, made, kernel, stride, (kernel - stride + 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(made), nn.SiLU())
