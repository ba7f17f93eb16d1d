"""Images left standing against the queries spent, on answers alone and on scores alone."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import nn

import sparring
from benchmarks import query_peers
from benchmarks.subjects import opened
from sparring.threats import Ball

STEPS = (10, 100, 300, 1000, 3000)
DEVICE = "cpu"


class Case(NamedTuple):
    model: str
    norm: str
    eps: float
    images: int  # the first of the data
    queries: int  # on scores, Sparring gets a third of them
    surrogate: str | None = None


CASES = {
    "CIFAR, Linf": Case("cifar_cnn_a_adv", "linf", 8 / 255, 100, 3000, "cifar_cnn_a_mix"),
    "CIFAR, L2": Case("cifar_cnn_a_adv", "l2", 1.0, 100, 1000),
    "MNIST, Linf": Case("mnist_cnn_a_adv", "linf", 0.3, 60, 1000),
    "ResNet-20, Linf": Case("ResNet-20, at7", "linf", 8 / 255, 20, 300),
}
PEERS = {
    "RayS": query_peers.rays,
    "HopSkipJump": query_peers.hop_skip_jump,
    "Square": query_peers.square,
}
HELPED = "Sparring with a surrogate"


def names(*peers):
    return [
        f"{name}: {attack}"
        for name, case in CASES.items()
        for attack in ("Sparring", *[HELPED] * bool(case.surrogate), *peers)
        if attack != "RayS" or case.norm == "linf"
    ]


class Answers(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).argmax(1)


@cache
def _opened(name, count):
    """The model, and those of the first images that it gets right."""
    model, x, y = opened(name, count)
    model.requires_grad_(False).to(DEVICE, memory_format=torch.channels_last)
    x, y = x.to(DEVICE), y.to(DEVICE)
    right = model(x).argmax(1) == y
    return model, x[right], y[right]


def row(gives, name):
    title, attack = name.split(": ")
    case = CASES[title]
    (model, x, y), queries = _opened(case.model, case.images), case.queries
    if attack in PEERS:
        with torch.no_grad():
            fell = PEERS[attack](model, x, y, Ball(case.norm, case.eps), queries)
    else:
        for _ in range((gives == "scores") + (attack == HELPED)):
            queries = STEPS[STEPS.index(queries) - 1]
        report = sparring.audit(
            Answers(model) if gives == "answers" else nn.Sequential(model),
            (x.cpu(), y.cpu()),
            case.eps,
            norm=case.norm,
            # With one more for a share of the trial runs and each check, the attack has them all.
            queries=queries + 6 * (queries < 1000),
            surrogate=_opened(case.surrogate, 1)[0] if attack == HELPED else None,
            classes=range(len(model.classes)),
            batch_size=len(x),
            no_images=True,
        )
        fell = torch.tensor([r.queries if r.status == "broken" else math.inf for r in report.rows])
    standing = {f"{step:,}": int((fell > step).sum()) if step <= queries else "" for step in STEPS}
    return {"Attack": name, "0": len(x), **standing}
