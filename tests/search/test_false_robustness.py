"""Models built so that a failed attack looks like robustness, against known answers."""

import random
import re

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from benchmarks.forms import Wrapped
from sparring.attacks.meter import Meter
from sparring.core.borrowing import kept_random_state
from sparring.search.diagnosis import diagnose


def codes(report):
    return {warning.code for warning in report.warnings}


def having(status, report):
    return torch.tensor([row.status == status for row in report.rows])


def audit(network, model, eps=0.02):
    return sparring.audit(network, (model.x, model.y), eps, effort="quick")


class TwoBranches(nn.Module):
    """The linear model, with a third of its inputs going through `aside`."""

    def __init__(self, linear, aside):
        super().__init__()
        self.layer, self.aside = linear[1], aside
        self.mask = (torch.arange(self.layer.in_features) % 3 == 0).float()

    def forward(self, x):
        x, weight = x.flatten(1), self.layer.weight
        main = nn.functional.linear(x, weight * (1 - self.mask), self.layer.bias)
        return main + self.aside(x, weight * self.mask)


def array(tensor):
    return tensor.detach().numpy()


BRANCHES = {
    "detach": lambda x, w: (x @ w.T).detach(),
    "logits through NumPy": lambda x, w: torch.from_numpy(array(x @ w.T).copy()),
    "logits through a list": lambda x, w: torch.tensor((x @ w.T).tolist()),
    "scaled in place": lambda x, w: torch.from_numpy(array(x @ w.T) * 8).div_(8),
    "row by row": lambda x, w: torch.stack([torch.from_numpy(array(h) + 0) for h in x @ w.T]),
}


@pytest.mark.parametrize("branch", BRANCHES)
def test_a_branch_that_leaves_autograd_is_rejoined(branch, linear):
    model = linear(10)
    report = audit(TwoBranches(model, BRANCHES[branch]), model)
    assert torch.equal(having("robust", report), model.distance("linf") > 0.02)
    assert codes(report) == {"masked-gradients"}


def test_a_branch_that_cannot_be_rejoined_leaves_nothing_robust(linear):
    model = linear(3, count=12)
    network = TwoBranches(model, lambda x, w: torch.from_numpy(array(x) @ array(w).T))
    report = audit(network, model)
    assert report.results[0].robust == 0
    assert having("inconclusive", report)[model.distance("linf") > 0.02].all()
    assert codes(report) == {"incomplete-gradients"}


class Biased(nn.Module):
    """Leans to class 0 after its softmax, on images whose top is dark: never a made-up one."""

    def __init__(self, linear):
        super().__init__()
        self.linear = linear

    def forward(self, x):
        shares = self.linear(x).softmax(1)
        leaning = shares * torch.tensor([3.0, 1, 1])
        return torch.where(
            x[:, :1, 0].amax(2) < 0.05, leaning / leaning.sum(1, keepdim=True), shares
        )


def leaning(linear):
    """A linear model with dark-topped images, and another that is as biased on every image."""
    model, truth = linear(3), linear(3)
    truth[1].bias[0] += np.log(3)
    truth.x[:, 0, 0] = 0.02
    truth.y = truth(truth.x).argmax(1)
    return model, truth


def test_a_step_after_the_softmax_is_not_lost_with_it(linear):
    model, truth = leaning(linear)
    report = audit(Biased(model), truth, 0.005)
    assert torch.equal(having("robust", report), truth.distance("linf") > 0.005)
    assert report.warnings == []


def test_a_conversion_that_is_unlike_its_original_proves_nothing(linear):
    model, truth = leaning(linear)
    original = sparring.load_model(Biased(model), size=6)
    network = Wrapped(model, after=lambda scores: scores.softmax(1))
    report = audit(original.replaced(network=network, original=original.network), truth)
    assert report.results[0].robust == 0
    assert codes(report) == {"copy-differs"}


class Flipping(nn.Module):
    def __init__(self, network, source, chance):
        super().__init__()
        self.network, self.source, self.chance = network, source, chance
        if source == "its own":
            self.generator = np.random.default_rng(1)

    def forward(self, x):
        draws = {"torch": lambda: torch.rand(()), "numpy": np.random.rand, "python": random.random}
        draw = draws.get(self.source) or self.generator.random
        return self.network(x.flip(3) if draw() < self.chance else x)


@pytest.mark.parametrize("source", ["torch", "numpy", "python", "its own"])
@pytest.mark.parametrize(("chance", "findings"), [(0.05, ("random-model",)), (0, ())])
def test_a_choice_that_is_seldom_made_is_noticed(source, chance, findings, linear):
    model = sparring.load_model(Flipping(linear(3), source, chance), size=6)
    with kept_random_state(1):
        assert diagnose(model, Meter()).findings == findings


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, rows):
        ctx.rows = rows
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.where(ctx.rows[:, None, None, None], -gradient, gradient), None


class Misleading(nn.Sequential):
    """Its gradient points the wrong way on an image whose top is dark: never a made-up one."""

    def forward(self, x):
        return super().forward(_Reversed.apply(x, x[:, :, 0].amax((1, 2)) < 0.2))


def test_a_warning_counts_an_image_once_however_many_eps(linear):
    model = linear(2, count=4)
    model.x[:, :, 0] = 0
    model.y = model(model.x).argmax(1)
    report = audit(Misleading(model), model, [0.08, 0.12, 0.16])
    messages = {warning.code: warning.message for warning in report.warnings}
    count = re.match(r"On (\d+) image", messages["queries-beat-gradients"])[1]
    assert 0 < int(count) <= 4


def test_queries_are_not_held_against_gradients_that_had_few_steps(public_data):
    folder = public_data / "classifiers"
    model, data = folder / "cifar_cnn_a_adv.onnx", folder / "cifar200.npz"
    assert sparring.audit(model, data, 5, norm="l0", seed=2).warnings == []
