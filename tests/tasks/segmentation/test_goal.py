import csv

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparring
from sparring import InputError
from sparring.tasks.segmentation.goal import PixelGoal

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]
EPS = 8 / 255


class Form(nn.Module):
    def __init__(self, network, before=lambda x: x, after=lambda scores: scores):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, x):
        return self.after(self.network(self.before(x)))


def subject(classes, kernel=1, count=4):
    """A linear segmenter, and masks that it gets right but for a corner with no class."""
    torch.manual_seed(0)
    network = nn.Conv2d(3, classes, kernel, padding=kernel // 2).requires_grad_(False)
    network.bias.copy_(-0.5 * network.weight.sum((1, 2, 3)))
    x = torch.randint(40, 215, (count, 3, 12, 16)) / 255
    y = network(x).argmax(1)
    y[:, :2, :3] = 255
    return network, x, y


def reachable(network, x, y, eps):
    """N x classes x H x W: whether each class can pass the label, at a pixel on its own."""
    own, weight = y.clamp_max(network.out_channels - 1), network.weight.flatten(1)
    gain = eps * torch.cdist(weight, weight, 1)[own].movedim(-1, 1)
    scores = network(x)
    return (scores - scores.gather(1, own[:, None]) + gain > 0) & (y != 255)[:, None]


def answers_at_examples(folder, network):
    with (folder / "samples.csv").open() as file:
        names = [row["example"] for row in csv.DictReader(file)]
    return network(torch.from_numpy(np.stack([np.load(folder / name) for name in names]))).argmax(1)


@pytest.mark.parametrize(("classes", "missed"), [(2, 0), (4, 0.015)])
def test_it_takes_every_pixel_within_reach(classes, missed):
    network, x, y = subject(classes)
    sizes, labelled = [1 / 255, EPS, 4 * EPS], (y != 255).sum((1, 2))
    report = sparring.audit(network, (x, y), sizes, task="segment")
    for eps, result in zip(sizes, report.results, strict=True):
        lost = reachable(network, x, y, eps).any(1).sum((1, 2))
        exact = float(1 - lost.sum() / labelled.sum())
        assert -1e-6 < result.metrics["pixel_accuracy"] - exact < missed + 1e-6
        assert (result.robust, result.inconclusive) == ((lost <= 0.1 * labelled).sum(), 0)


@pytest.mark.parametrize("eps", [0.25 / 255, 4 * EPS])
def test_it_costs_a_twentieth_of_sea_whether_images_hold_or_fall(eps):
    network, x, y = subject(4, kernel=3, count=8)
    report = sparring.audit(network, (x, y), eps, task="segment")
    assert report.results[0].robust == 8 * (eps < EPS)
    assert report.cost.forward + report.cost.backward <= 8 * 2 * 900 / 20


@pytest.mark.parametrize(("goal", "target"), [("vanish", 0), ("vanish", 1), (None, 1)])
def test_a_target_is_erased_or_conjured_wherever_it_can_be(goal, target, tmp_path):
    network, x, y = subject(2)
    aim = {"goal": goal, "target": target, "save_examples": True}
    report = sparring.audit(network, (x, y), EPS, task="segment", out=tmp_path, **aim)
    wanted = y == (target if goal == "vanish" else 1 - target)
    turned = wanted & (answers_at_examples(tmp_path, network) != y)
    assert turned.any()
    assert turned.equal(wanted & reachable(network, x, y, EPS).any(1))
    held = turned.sum((1, 2)) <= 0.1 * wanted.sum((1, 2))
    assert report.results[0].robust == held.sum()
    assert f"&#34; {goal or 'appear'}" in report.to_html()


def test_only_pixels_that_become_the_target_count_for_it():
    scores = F.one_hot(torch.tensor([[[0, 1, 1, 2]]])).movedim(-1, 1).float()
    label = torch.zeros(1, 1, 4, dtype=torch.int64)
    goal = PixelGoal(label, right=label == 0, tolerance=0.25, target=2, appears=True)
    assert goal.damage(scores) == 1
    assert not goal.met_by(goal.answers(scores))
    assert goal.lead(scores) < 0


def test_an_image_with_nothing_to_erase_is_left_out():
    network, x, y = subject(2)
    y[0] = 0
    report = sparring.audit(network, (x, y), EPS, task="segment", goal="vanish", target=1)
    assert report.samples == 3
    assert "already-the-target" in [each.code for each in report.warnings]


@pytest.mark.parametrize(
    ("aim", "message"),
    [
        ({"goal": "vanish"}, "Name it with --target"),
        ({"goal": "relabel", "target": 1}, "any, vanish or appear"),
        ({"goal": "any", "target": 1}, "for the goals"),
        ({"target": 1, "ignore_index": 1}, "not ignored"),
    ],
)
def test_an_aim_that_means_nothing_is_refused(aim, message):
    network, x, y = subject(3)
    with pytest.raises(InputError, match=message):
        sparring.audit(network, (x, y), EPS, task="segment", **aim)


@pytest.fixture(scope="module")
def plain():
    network, x, y = subject(2, kernel=3)
    return network, (x, y), sparring.audit(network, (x, y), EPS, task="segment").results[0]


@pytest.mark.parametrize(
    ("form", "slack"),
    [
        ({"after": lambda scores: 1024 * scores}, 0),
        ({"after": lambda scores: scores / 1024}, 0),
        ({"after": lambda scores: (4096 * scores).softmax(1)}, 0),
        ({"after": lambda scores: (4096 * scores.diff(dim=1)).sigmoid()}, 0.005),
        ({"before": lambda x: (255 * x).round() / 255}, 0.005),
    ],
)
def test_another_form_gives_the_plain_figures(plain, form, slack):
    network, data, expected = plain
    (result,) = sparring.audit(Form(network, **form), data, EPS, task="segment").results
    assert expected.metrics["pixel_accuracy"] < 0.9
    assert result.metrics == pytest.approx(expected.metrics, abs=slack)
    assert (result.robust, result.inconclusive) == (expected.robust, 0)


def test_an_image_s_result_does_not_depend_on_its_batch(plain):
    network, (x, y), expected = plain
    parts = [
        sparring.audit(network, (x[own], y[own]), EPS, task="segment") for own in ([0], [3, 2, 1])
    ]
    one, three = (each.results[0].metrics["pixel_accuracy"] for each in parts)
    assert (one + 3 * three) / 4 == pytest.approx(expected.metrics["pixel_accuracy"])


def test_a_final_mask_is_never_robust(plain):
    network, data, _ = plain
    model = Form(network, after=lambda scores: scores.argmax(1))
    (result,) = sparring.audit(model, data, 1 / 255, task="segment", effort="quick").results
    assert (result.robust, result.inconclusive) == (0, 4)


def test_saved_examples_score_again_whether_or_not_they_fell(tmp_path):
    network, x, y = subject(4, kernel=3)
    sizes, options = [1 / 255, 4 * EPS], {"save_examples": True, "out": tmp_path}
    report = sparring.audit(network, (x, y), sizes, task="segment", effort="quick", **options)
    assert [result.robust for result in report.results] == [4, 0]
    answers = answers_at_examples(tmp_path, network).unflatten(0, (4, 2)).unbind(1)
    for result, own in zip(report.results, answers, strict=True):
        accuracy = (own == y).sum() / (y != 255).sum()
        assert result.metrics["pixel_accuracy"] == pytest.approx(float(accuracy))


def test_pixels_under_a_patch_are_not_its_doing():
    network, x, y = subject(2, count=1)
    patched = x.clone()
    patched[..., :6, :] = 1 - x[..., :6, :]
    goal = PixelGoal(y, right=y != 255, tolerance=0.1, unpatched=x)
    assert goal.lead(network(patched)) > 0 > goal.under(patched).lead(network(patched))
