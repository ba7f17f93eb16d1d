"""`detector`: each cell of one grid predicts a box, its edges' variances, and its classes.

The cells are as in FCOS (Tian et al., arXiv 1904.01355), and the variances as in He et al.
(arXiv 1809.08545).
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.boxes.geometry import along_edges

UNIT = 0.1  # of a box's side: the error at which the loss turns from a square to a line
_WIDTH = 48
_PRIOR = 0.02  # each class's probability before training
_SPREAD = 7.0  # bounds the log-variance, as the loss falls without end on an exact edge


class Detector(nn.Module):
    """Returns `boxes`, `logits` and `log_variance` for every cell, in the input's pixels.

    `backbone` is a timm network made with `features_only=True`; without one it has its own.
    Without `variance` it returns none, and trains by smooth L1.
    """

    calibration: Tensor

    def __init__(
        self,
        *,
        channels: int,
        classes: int,
        size: tuple[int, int],
        backbone: nn.Module | None = None,
        variance: bool = True,
    ) -> None:
        super().__init__()
        self.stride = 8 if max(size) >= 192 else 4 if max(size) >= 64 else 2
        self.backbone = _Backbone(channels, self.stride) if backbone is None else backbone
        features: Any = self.backbone
        if backbone is None:
            widths = features.widths
        else:
            info = features.feature_info
            levels = zip(info.channels(), info.reduction(), strict=True)
            widths = [width for width, step in levels if step >= self.stride] or info.channels()
        self.laterals = nn.ModuleList(_unit(width, _WIDTH, kernel=1) for width in widths)
        self.tower = nn.Sequential(_unit(_WIDTH, _WIDTH), _unit(_WIDTH, _WIDTH))
        self.classes = class_layer(classes)
        self.edges = _head(4, 1e-3)
        self.spread = _head(4, 1e-4) if variance else None
        # Added to each log-variance once training is over, so that intervals hold on new images.
        self.register_buffer("calibration", torch.zeros(()))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Every candidate of each image, before NMS."""
        levels = self.backbone(x)[-len(self.laterals) :]
        merged = self.laterals[-1](levels[-1])
        for lateral, level in zip(self.laterals[-2::-1], levels[-2::-1], strict=False):
            merged = lateral(level) + F.interpolate(merged, level.shape[2:])
        grid = self._grid(x)
        features = self.tower(merged if merged.shape[2:] == grid else F.interpolate(merged, grid))

        def cells(layer: nn.Module) -> Tensor:
            answer: Tensor = layer(features).flatten(2).mT.float()
            return answer

        reach = 4 * self.stride * F.softplus(cells(self.edges))
        centres = self.centres(x)
        boxes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 2)
        output = {"boxes": boxes, "logits": cells(self.classes)}
        if self.spread is not None:
            unit = UNIT * along_edges(boxes.detach()).clamp_min(1)
            relative = _SPREAD * torch.tanh(cells(self.spread) / _SPREAD)
            shift = 0 if self.training else self.calibration
            output["log_variance"] = relative + 2 * unit.log() + shift
        return output

    def centres(self, x: Tensor) -> Tensor:
        """Cells x 2: across and down, in the pixels of the images `x`."""
        down, across = (
            (torch.arange(count, device=x.device) + 0.5) * (length / count)
            for count, length in zip(self._grid(x), x.shape[2:], strict=True)
        )
        return torch.cartesian_prod(down, across).flip(1)

    def _grid(self, x: Tensor) -> tuple[int, int]:
        return math.ceil(x.shape[2] / self.stride), math.ceil(x.shape[3] / self.stride)


def class_layer(classes: int) -> nn.Conv2d:
    return _head(classes, 1e-2, math.log(_PRIOR / (1 - _PRIOR)))


def _head(outputs: int, deviation: float, bias: float = 0.0) -> nn.Conv2d:
    layer = nn.Conv2d(_WIDTH, outputs, 1)
    nn.init.normal_(layer.weight, std=deviation)
    layer.bias = nn.Parameter(torch.full((outputs,), bias))
    return layer


class _Backbone(nn.Module):
    """Three levels, at one, two and four times the stride."""

    widths = (48, 64, 96)

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        step = stride // 2
        # One wide step, as layers at the full size would cost more than all the others.
        self.stem = _unit(channels, 24, kernel=step + 3 - step % 2, stride=step)
        self.stages = nn.ModuleList(
            nn.Sequential(_unit(given, made, stride=2), _Residual(made))
            for given, made in zip((24, *self.widths), self.widths, strict=False)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        levels = [self.stem(2 * x - 1)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[1:]


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = _unit(width, width)

    def forward(self, x: Tensor) -> Tensor:
        changed: Tensor = x + self.change(x)
        return changed


def _unit(given: int, made: int, *, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(given, made, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(made), nn.ReLU(inplace=True))
