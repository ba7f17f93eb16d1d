"""Awkward but ordinary ways to wrap a classifier. The tests use them too."""

import io

import numpy as np
import torch
from PIL import Image
from torch import nn


class Wrapped(nn.Module):
    def __init__(self, network, before=lambda x: x, after=lambda scores: scores):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, x):
        return self.after(self.network(self.before(x)))


class Output:
    def __init__(self, logits):
        self.logits = logits


def rounded(x):
    return (x * 255).round() / 255


def through_numpy(x):
    return torch.from_numpy(np.round(x.detach().cpu().numpy() * 255) / 255).to(x)


def jpeg(x):
    planes = []
    for plane in (x.detach().cpu().flatten(0, 1) * 255).round().byte().numpy():
        file = io.BytesIO()
        Image.fromarray(plane).save(file, "JPEG", quality=95)
        planes.append(np.asarray(Image.open(file)))
    return torch.from_numpy(np.stack(planes)).to(x).view_as(x) / 255


def nan_gradient(x):
    """The identity, whose gradient is NaN at dark pixels: `where` differentiates both sides."""
    return torch.where(x > 2, (x - 0.3).sqrt(), x)


class _Shattered(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        cells = torch.arange(x[0].numel(), device=x.device).view_as(x[0])
        return gradient * torch.cos(1e4 * x + cells)


def _half(dtype):
    def wrap(network):
        return Wrapped(network.to(dtype), before=lambda x: x.to(dtype), after=torch.Tensor.float)

    return wrap


def _before(change):
    return lambda network: Wrapped(network, before=change)


def _after(change):
    return lambda network: Wrapped(network, after=change)


# Each takes a network that it may change. These keep its decisions, up to 8-bit rounding.
FAITHFUL = {
    "logits x 1000": _after(lambda scores: scores * 1000),
    "logits / 1000": _after(lambda scores: scores / 1000),
    "logits - 1000": _after(lambda scores: scores - 1000),
    "probabilities": _after(lambda scores: scores.softmax(1)),
    "saturated probabilities": _after(lambda scores: (scores * 1000).softmax(1)),
    "log-probabilities": _after(lambda scores: scores.log_softmax(1)),
    "a dict": _after(lambda scores: {"logits": scores, "features": scores[:, :2]}),
    "a tuple": _after(lambda scores: (scores, scores[:, :2])),
    ".logits": _after(Output),
    "rounding to 8 bits": _before(rounded),
    "a cast to bytes": _before(lambda x: (x * 255 + 0.5).to(torch.uint8).float() / 255),
    "detach": _before(torch.Tensor.detach),
    "through NumPy": _before(through_numpy),
    "NaN in some gradients": _before(nan_gradient),
    "shattered gradients": _before(_Shattered.apply),
    "left in train mode": lambda network: nn.Sequential(network, nn.Dropout(0.5)).train(),
    "float16": _half(torch.float16),
    "bfloat16": _half(torch.bfloat16),
}

# These make another model of it, so its true count may differ.
ALTERED = {
    "JPEG": _before(jpeg),
    "random noise": _before(lambda x: x + 0.02 * torch.randn_like(x)),
}
