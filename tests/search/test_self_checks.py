"""Awkward models get the right number, or are said to have none."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from benchmarks.forms import ALTERED, FAITHFUL, Wrapped
from sparring.attacks import APGD
from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.search.judge import Judge
from sparring.search.tuning import tuned_copy
from sparring.tasks.classification import ClassGoal
from sparring.threats import Ball

WARNINGS = {
    "logits x 1000": {"saturated-outputs"},
    "saturated probabilities": {"saturated-outputs"},
    "rounding to 8 bits": {"masked-gradients"},
    "a cast to bytes": {"masked-gradients"},
    "detach": {"masked-gradients"},
    "through NumPy": {"masked-gradients"},
    "NaN in some gradients": {"non-finite-gradients"},
    "shattered gradients": {"masked-gradients"},
}


def codes(report):
    return {warning.code for warning in report.warnings}


@pytest.mark.parametrize("form", FAITHFUL)
def test_a_form_that_keeps_the_decisions_keeps_the_verdicts(form, hardened, clear_cases):
    data, plain = clear_cases
    report = sparring.audit(FAITHFUL[form](hardened), data, 0.1, effort="quick")
    assert [row.status for row in report.rows] == plain
    assert codes(report) == WARNINGS.get(form, set())


def test_jpeg_is_no_defence(hardened, clear_cases):
    data, plain = clear_cases
    report = sparring.audit(ALTERED["JPEG"](hardened), data, 0.1, effort="quick")
    assert report.results[0].robust <= plain.count("robust")
    assert "masked-gradients" in codes(report)


@pytest.mark.blank_charts
def test_a_random_model_must_be_fooled_on_most_fresh_draws(hardened, clear_cases, tmp_path):
    model, (data, plain) = ALTERED["random noise"](hardened), clear_cases
    report = sparring.audit(model, data, 0.1, effort="quick", out=tmp_path, save_examples=True)
    assert codes(report) == {"random-model"}
    assert report.results[0].robust <= plain.count("robust")
    for row in report.rows:
        if row.status == "broken":
            draws = torch.from_numpy(np.load(tmp_path / row.example)).expand(200, -1, -1, -1)
            assert (model(draws).argmax(1) != row.label).float().mean() > 0.4


class InNumPy(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.weight, self.bias = linear[1].weight.numpy(), linear[1].bias.numpy()

    def forward(self, x):
        return x.detach().flatten(1).numpy() @ self.weight.T + self.bias


def test_with_no_gradient_nothing_is_called_robust(linear):
    model = linear(3)
    report = sparring.audit(InNumPy(model), (model.x, model.y), 0.02, effort="quick")
    result, breakable = report.results[0], (model.distance("linf") < 0.02).sum()
    assert codes(report) == {"no-gradients"}
    assert result.robust == 0
    assert 0.8 * breakable <= result.broken <= breakable
    assert result.inconclusive == 40 - result.broken


def test_a_surrogate_lends_its_gradient(linear):
    model = linear(3)
    data = (model.x, model.y)
    report = sparring.audit(InNumPy(model), data, 0.02, surrogate=model, effort="quick")
    assert report.results[0].broken == (model.distance("linf") < 0.02).sum()
    assert report.results[0].robust == 0
    assert "queries" not in {row.attack for row in report.rows}


def test_a_gradient_that_points_the_wrong_way_is_caught(linear):
    model = linear(3)
    liar = Wrapped(model, before=lambda x: 2 * x.detach() - x)
    report = sparring.audit(liar, (model.x, model.y), 0.02, effort="quick")
    breakable = (model.distance("linf") < 0.02).tolist()
    assert not any(r.status == "robust" for r, b in zip(report.rows, breakable, strict=True) if b)
    assert report.warnings


@pytest.mark.few_queries
def test_a_model_that_no_change_can_fool_is_inconclusive(linear):
    model = linear(3)
    constant = Wrapped(model, after=lambda scores: scores.tanh() + torch.tensor([3.0, 0, 0]))
    report = sparring.audit(constant, (model.x[:4], torch.zeros(4)), 0.02, effort="quick")
    assert report.results[0].inconclusive == 4
    assert "attack-failed" in codes(report)


def test_a_nan_output_is_neither_a_success_nor_robust(linear):
    model = linear(3)

    def poisoned(scores):
        top = scores.topk(2).values
        return scores.masked_fill(top[:, :1] - top[:, 1:] < 0.3, torch.nan)

    report = sparring.audit(
        Wrapped(model, after=poisoned), (model.x, model.y), 0.01, effort="quick"
    )
    assert "non-finite-outputs" in codes(report)
    assert report.results[0].inconclusive > 0
    for row, distance in zip(report.rows, model.distance("linf"), strict=True):
        assert row.status in (
            ("robust", "inconclusive") if distance > 0.01 else ("broken", "inconclusive")
        )


def test_a_model_that_mixes_its_batch_sees_one_image_at_a_time(linear):
    model = linear(3, count=6)
    mixing = Wrapped(model, after=lambda scores: scores + (scores - scores.mean(0)))
    report = sparring.audit(mixing, (model.x, model.y), 0.02, effort="quick")
    assert codes(report) == {"batch-dependent"}
    assert report.results[0].robust == (model.distance("linf") > 0.02).sum()


def test_the_judge_trusts_neither_the_attack_nor_its_point(linear):
    model = linear(2)
    judge, goal = Judge(Oracle(model), random=False), ClassGoal(model.y)
    far = APGD(0.2)(model, model.x, model.y)

    def upheld(eps, points):
        return (
            judge.verdict(Ball("linf", eps), model.x, points, goal, model(model.x)).fooled_as >= 0
        )

    assert upheld(0.2, far).all()
    assert not upheld(0.19, far).any()
    assert not upheld(0.2, model.x).any()


class Residual(nn.Module):
    def __init__(self, reuses):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4)
        self.head, self.reuses = nn.Linear(4 * 26 * 26, 10), reuses
        self.norm.running_mean.normal_()

    def forward(self, x):
        h = self.conv(x)
        return self.head((self.norm(h).relu() + self.reuses * h).flatten(1))


@pytest.mark.parametrize("reuses", [0, 1])
def test_batchnorm_is_folded_only_where_the_scores_stay_the_same(reuses, clothes):
    model, x = sparring.load_model(Residual(reuses).eval(), size=28), clothes[0][:4]
    private = tuned_copy(model, lambda each: Oracle(each, Meter()).scores(x[:1]))
    assert isinstance(private.network.norm, nn.BatchNorm2d) == bool(reuses)
    torch.testing.assert_close(private(x), model(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_all_that_is_the_callers_comes_back_untouched(fails, context, clothes):
    model, x = Residual(0).train(), clothes[0][:8].clone()
    model.head.eval().weight.grad = torch.ones_like(model.head.weight)
    weights = copy.deepcopy(model.state_dict())
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    def progress(title, done, total):
        if fails and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) if fails else torch.enable_grad(), context():
        report = sparring.audit(model, x, 0.1, task="classify", progress=progress)
        assert report.results[0].broken == 8
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert (model.norm.training, model.head.training) == (True, False)
    assert model.conv.weight.grad is None
    assert (model.head.weight.grad == 1).all()
    assert all(weight.requires_grad for weight in model.parameters())
    assert torch.equal(x, clothes[0][:8])
    assert states == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
