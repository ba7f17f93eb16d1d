"""A small model and images for each task, with the eps at which each image is known to fall.

Run as a script under torchrun, it audits them all on every rank.
"""

import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import sparring
from tests import shortcuts

EPS = 0.05
# How far each image is from falling. Half of them are within EPS.
DISTANCES = torch.tensor([0.01, 0.03, 0.045, 0.055, 0.07, 0.1] * 3)


class Subject(NamedTuple):
    model: nn.Module
    data: tuple
    options: dict[str, Any]
    name: str
    metric: str
    clean: float  # that metric, with no attack
    attacked: float
    trainee: object  # a model to train on the same data
    recipe: str = "pgd"


def linear(weight, bias):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, len(bias)))
    network[1].weight.data = torch.tensor(weight)[:, None].repeat(1, 64) / 64
    network[1].bias.data = torch.tensor(bias)
    return network


def grey(levels):
    """Each of this mean, and all different."""
    grain = 0.02 * torch.rand(len(levels), 1, 8, 8, generator=torch.Generator().manual_seed(0))
    return levels[:, None, None, None] + grain - grain.mean((2, 3), keepdim=True)


def classify():
    y = torch.arange(len(DISTANCES)) % 2
    data = grey(0.5 + DISTANCES * (2 * y - 1)), y
    model = linear([-10.0, 10], [5.0, -5])
    return Subject(model, data, {}, "classify", "accuracy", 1, 0.5, "cnn-small")


class Tiles(nn.Module):
    """Each 8 x 8 tile is a box, which is confident where its mean is above 0.5."""

    def __init__(self):
        super().__init__()
        self.tile = nn.Conv2d(1, 1, 8, 8)
        nn.init.constant_(self.tile.weight, 20 / 64)
        nn.init.constant_(self.tile.bias, math.log(0.3 / 0.7) - 10)
        corner = torch.cartesian_prod(*[8.0 * torch.arange(4)] * 2).flip(1)
        self.register_buffer("boxes", torch.cat([corner, corner + 8], 1))

    def forward(self, x):
        logits = self.tile(x).flatten(2).transpose(1, 2)
        return {"boxes": self.boxes.expand(x.shape[0], -1, -1), "logits": logits}


def detect():
    x = F.pad(grey(0.5 + DISTANCES), (8, 16, 8, 16))
    target = {"boxes": torch.tensor([[8.0, 8, 16, 16]]), "labels": torch.tensor([0])}
    # Even a faint box is the best one that its image has, so the ranking stays perfect.
    return Subject(Tiles(), (x, [target] * len(x)), {}, "detect", "ap50", 1, 1, "detector")


class Spread(nn.Module):
    """Gives every pixel the image's scores, at half its size."""

    def forward(self, scores):
        return scores[..., None, None].expand(-1, -1, 4, 4)


def segment():
    whole = classify()
    x, y = whole.data
    data = x, y[:, None, None].repeat(1, 8, 8)
    model, attacked = nn.Sequential(whole.model, Spread()), (1 / 4 + 2 / 5) / 2
    return Subject(model, data, {}, "segment", "miou", 1, attacked, "segmenter")


def multilabel():
    x, y = classify().data
    data = x, torch.stack([y, torch.ones_like(y), -torch.ones_like(y)], 1)
    model = linear([10.0, 1, 50], [-5.0, 0, -25])
    return Subject(model, data, {}, "multilabel", "exact", 1, 0.5, "cnn-small")


def values():
    model, data, *_ = regress(graded=True)
    return Subject(model, data, {"tolerance": 0.125}, "regress", "within", 1, 0.5, "cnn-small")


def drift():
    """The embedding turns round as the mean passes 0.5."""
    data = grey(0.5 + DISTANCES), torch.arange(len(DISTANCES))
    model, options = linear([1.0, 0], [-0.5, 1e-4]), {"task": "embed", "no_labels": True}
    options["threshold"] = 0.0
    return Subject(model, data, options, "embed", "cosine", 1, 0, model, "fare")


class Regression(sparring.Task):
    name = "regress"

    def __init__(self, tolerance, graded):
        self.tolerance, self.graded = tolerance, graded

    def margins(self, outputs, labels):
        return torch.cat([outputs - labels, labels - outputs], 1) - self.tolerance

    def loss(self, outputs, labels):
        return (outputs - labels).square().mean(1)

    def stats(self, outputs, goal):
        return [{"missed": over} for over in (goal.lead(outputs) > 0).tolist()]

    def metrics(self, stats):
        return {"missed": stats["missed"] / stats["images"]}


def regress(graded):
    levels = torch.linspace(0.3, 0.7, len(DISTANCES))
    data = grey(levels), levels + 0.125 - DISTANCES
    model, task = linear([1.0], [0.0]), Regression(0.125, graded)
    return Subject(model, data, {"task": task}, "regress", "missed", 0, 0.5, model)


SUBJECTS = {
    "classify": classify,
    "detect": detect,
    "segment": segment,
    "multilabel": multilabel,
    "regress": values,
    "embed": drift,
    "own, decided": lambda: regress(graded=False),
    "own, graded": lambda: regress(graded=True),
}


def audit(subject, **options):
    given = {"effort": "quick"} | subject.options | options
    return sparring.audit(subject.model, subject.data, given.pop("eps", EPS), **given)


if __name__ == "__main__":
    shortcuts.take_all()
    for key, make in SUBJECTS.items():
        audit(make(), distributed=True, out=Path(sys.argv[1], key))
