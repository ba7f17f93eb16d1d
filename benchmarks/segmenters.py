"""Four small segmenters of different design, and their training, which uses nothing of Sparring."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from benchmarks.subjects import PUBLIC

CAMVID, CLASSES, VOID = PUBLIC / "camvid", 11, 255


def frames(split):
    """CamVid at 64 x 48, so that SEA is affordable on one core."""

    def stacked(kind):
        files = sorted((CAMVID / kind / split).iterdir())
        return torch.from_numpy(np.stack([Image.open(each) for each in files]))

    x = F.avg_pool2d(stacked("images").permute(0, 3, 1, 2).float(), 2).round() / 255
    return x.contiguous(), stacked("masks")[:, ::2, ::2].long()


def resized(maps, like):
    if maps.shape[-2:] == like.shape[-2:]:
        return maps
    return F.interpolate(maps, like.shape[-2:], mode="bilinear")


def _unit(before, after, size=3, stride=1, dilation=1, groups=1, activation=nn.ReLU):
    padding = dilation * (size // 2)
    convolution = nn.Conv2d(before, after, size, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), activation())


class UNet(nn.Module):
    """ReLU, max pooling and skips. It answers at the image's size."""

    def __init__(self, widths=(8, 16, 32, 64)):
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_unit(before, after), _unit(after, after))
            for before, after in zip((3, *widths), widths, strict=False)
        )
        self.up = nn.ModuleList(
            _unit(deep + skip, max(skip, 16))
            for deep, skip in zip(widths[:0:-1], widths[-2::-1], strict=True)
        )
        self.head = nn.Conv2d(16, CLASSES, 1)

    def forward(self, x):
        skips = [self.down[0](4 * x - 2)]
        for stage in self.down[1:]:
            skips.append(stage(F.max_pool2d(skips[-1], 2)))
        h = skips.pop()
        for stage, skip in zip(self.up, skips[::-1], strict=True):
            h = stage(torch.cat([resized(h, skip), skip], 1))
        return self.head(h)


class _Inverted(nn.Sequential):
    def __init__(self, before, after, stride=1, dilation=1):
        wide = 3 * before
        super().__init__(
            _unit(before, wide, 1, activation=nn.Hardswish),
            _unit(wide, wide, 3, stride, dilation, wide, nn.Hardswish),
            _unit(wide, after, 1, activation=nn.Identity),
        )
        self.adds = before == after and stride == 1

    def forward(self, x):
        return x + super().forward(x) if self.adds else super().forward(x)


class LRASPP(nn.Module):
    """MobileNetV3's blocks under a gated head. It answers at a quarter."""

    def __init__(self):
        super().__init__()
        self.low = nn.Sequential(_unit(3, 16, stride=2), _Inverted(16, 24, 2))
        self.high = nn.Sequential(
            _Inverted(24, 48, 2), _Inverted(48, 48, 1, 2), _Inverted(48, 48, 1, 4), _unit(48, 64, 1)
        )
        self.gate = nn.Conv2d(64, 64, 1)
        self.heads = nn.ModuleList(nn.Conv2d(width, CLASSES, 1) for width in (24, 64))

    def forward(self, x):
        high = self.high(low := self.low(4 * x - 2))
        high = high * self.gate(high.mean((2, 3), keepdim=True)).sigmoid()
        return self.heads[0](low) + resized(self.heads[1](high), low)


class _MixBlock(nn.Module):
    def __init__(self, width, reduction):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.reduce = nn.Conv2d(width, 2 * width, reduction, reduction)  # to keys and values
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.Conv2d(width, 2 * width, 1),
            nn.Conv2d(2 * width, 2 * width, 3, padding=1, groups=2 * width),
            nn.GELU(),
            nn.Conv2d(2 * width, width, 1),
        )

    def forward(self, x):
        def as_map(tokens):
            return tokens.mT.unflatten(2, x.shape[2:])

        tokens = self.norms[0](x.flatten(2).mT)
        keys, values = self.reduce(as_map(tokens)).flatten(2).chunk(2, 1)
        attention = (self.query(tokens) @ keys / x.shape[1] ** 0.5).softmax(2)
        x = x + as_map(self.out(attention @ values.mT))
        return x + self.mix(as_map(self.norms[1](x.flatten(2).mT)))


class SegFormer(nn.Module):
    """Attention over reduced keys, LayerNorm and GELU. It answers at a quarter."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(before, after, 2 * stride - 1, stride, stride - 1), block)
            for before, after, stride, block in (
                (3, 24, 4, _MixBlock(24, 4)),
                (24, 48, 2, _MixBlock(48, 2)),
                (48, 64, 2, _MixBlock(64, 1)),
            )
        )
        self.head = nn.Sequential(_unit(136, 48, 1, activation=nn.GELU), nn.Conv2d(48, CLASSES, 1))

    def forward(self, x):
        maps = [4 * x - 2]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return self.head(torch.cat([resized(each, maps[1]) for each in maps[1:]], 1))


class Dilated(nn.Module):
    """Residual dilated convolutions, PReLU and a transposed head. It answers at a half."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            _unit(3, 16, stride=2, activation=nn.PReLU),
            _unit(16, 40, stride=2, activation=nn.PReLU),
        )
        self.blocks = nn.ModuleList(
            _unit(40, 40, dilation=dilation, activation=nn.PReLU) for dilation in (1, 2, 4, 8, 1)
        )
        self.head = nn.ConvTranspose2d(40, CLASSES, 4, 2, 1)

    def forward(self, x):
        h = self.stem(4 * x - 2)
        for block in self.blocks:
            h = h + block(h)
        return self.head(h)


DESIGNS = {"U-Net": UNet, "LR-ASPP": LRASPP, "SegFormer": SegFormer, "Dilated": Dilated}


def fitted(design, x, y, *, eps=0.0, steps=400, batch=8):
    """Trained on the device of `x`; with an `eps`, against two steps from a random start."""

    def loss(points, masks):
        return F.cross_entropy(resized(network(points), masks), masks, ignore_index=VOID)

    torch.manual_seed(0)
    network = DESIGNS[design]().to(x.device)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, steps, pct_start=0.15)
    for step in range(steps):
        rows = torch.randint(len(x), (batch,), device=x.device)
        images, masks = (each[rows].flip([-1] * (step % 2)) for each in (x, y))
        change = eps * (2 * torch.rand_like(images) - 1)
        for _ in range(2 if eps and step > steps // 10 else 0):
            points = (images + change).clamp(0, 1).requires_grad_()
            (gradient,) = torch.autograd.grad(loss(points, masks), points)
            change = (change + eps * gradient.sign()).clamp(-eps, eps)
        optimiser.zero_grad()
        loss((images + change).clamp(0, 1), masks).backward()
        optimiser.step(), schedule.step()
    return network
