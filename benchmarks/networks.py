"""Networks that the benchmarks build."""

import torch
import torch.nn.functional as F
from torch import nn


class Transformer(nn.Module):
    """A vision transformer for 28 x 28 grey images: 16 tokens, 3 blocks, 105,000 weights."""

    def __init__(self, width=64):
        super().__init__()
        self.embed = nn.Conv2d(1, width, 7, 7)
        self.places = nn.Parameter(0.2 * torch.randn(16, width))
        options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        blocks = (nn.TransformerEncoderLayer(width, 4, 2 * width, **options) for _ in range(3))
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.head = nn.Linear(width, 10)

    def forward(self, x):
        tokens = self.embed(2 * x - 1).flatten(2).mT + self.places
        return self.head(self.blocks(tokens).mean(1))


class _WideBlock(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.norm = nn.BatchNorm2d(before)
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, 1, 1, bias=False),
        )
        self.shortcut = None if before == after else nn.Conv2d(before, after, 1, stride, bias=False)

    def forward(self, x):
        h = F.relu(self.norm(x))
        return self.body(h) + (x if self.shortcut is None else self.shortcut(h))


def wide_resnet(depth=28, widening=10):
    """Zagoruyko and Komodakis's (arXiv 1605.07146), for 32 x 32 images of ten classes."""
    layers, before = [nn.Conv2d(3, 16, 3, 1, 1, bias=False)], 16
    for group, after in enumerate(widening * each for each in (16, 32, 64)):
        for block in range((depth - 4) // 6):
            layers.append(_WideBlock(before, after, 2 if group and not block else 1))
            before = after
    ending = (nn.BatchNorm2d(before), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(*layers, *ending, nn.Linear(before, 10))


def _unit(before, after, side, stride=1):
    return nn.Conv2d(before, after, side, stride, side // 2, bias=False), nn.BatchNorm2d(after)


class _Bottleneck(nn.Module):
    def __init__(self, before, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *(*_unit(before, width, 1), nn.ReLU()),
            *(*_unit(width, width, 3, stride), nn.ReLU()),
            *_unit(width, 4 * width, 1),
        )
        nn.init.constant_(self.body[-1].weight, 0.2)  # or an untrained network is chaotic
        projection = () if before == 4 * width else _unit(before, 4 * width, 1, stride)
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x))


def resnet(blocks=(3, 4, 6, 3), width=64, classes=1000):
    """He et al.'s (arXiv 1512.03385); by default ResNet-50. It spares the need for torchvision."""
    layers, before = [*_unit(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
    for group, count in enumerate(blocks):
        for block in range(count):
            layers.append(_Bottleneck(before, width << group, 2 if group and not block else 1))
            before = 4 * width << group
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, classes))
