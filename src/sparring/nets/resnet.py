"""A pre-activation residual network (He et al., arXiv 1603.05027), sized from the data."""

import math

from torch import Tensor, nn

_STEM_SIDE = 48  # larger images are strided down to about this many pixels a side


class ResNet(nn.Sequential):
    """`resnet`: three stages, each at half the size and twice the channels of the one before."""

    def __init__(
        self,
        *,
        channels: int,
        classes: int,
        size: tuple[int, int],
        width: int = 32,
        blocks: int = 1,
    ) -> None:
        """`width` is the first stage's channels, and `blocks` the number in each stage."""
        stride = math.ceil(min(size) / _STEM_SIDE)
        given = width // 2
        layers: list[nn.Module] = [nn.Conv2d(channels, given, 2 * stride + 1, stride, stride)]
        for made in (width, 2 * width, 4 * width):
            layers += [_Block(given, made, 2), *(_Block(made, made, 1) for _ in range(blocks - 1))]
            given = made
        pooling = (nn.BatchNorm2d(given), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        super().__init__(*layers, *pooling, nn.Linear(given, classes))


class _Block(nn.Module):
    def __init__(self, given: int, made: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(given), nn.ReLU())
        self.residual = nn.Sequential(
            nn.Conv2d(given, made, 3, stride, 1, bias=False),
            nn.BatchNorm2d(made),
            nn.ReLU(),
            nn.Conv2d(made, made, 3, 1, 1, bias=False),
        )
        self.shortcut = nn.Conv2d(given, made, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        h = self.activation(x)
        output: Tensor = self.residual(h) + (x if self.shortcut is None else self.shortcut(h))
        return output
