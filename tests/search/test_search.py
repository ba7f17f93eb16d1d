"""The search on healthy models, against known answers."""

import csv
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring.attacks import APGD


def stands(report, eps=None):
    rows = [row for row in report.rows if eps in (None, row.eps)]
    return torch.tensor([row.status == "robust" for row in rows])


@pytest.mark.parametrize("norm", ["linf", "l2", "l1", "l0"])
@pytest.mark.parametrize("classes", [2, 3, 5, 10, 1000])
def test_a_linear_model_gets_the_closed_form_verdicts(norm, classes, linear):
    model = linear(classes, count=12 if norm == "l1" else 40)  # an L1 near miss takes long
    distance = model.distance(norm)
    sizes = distance.quantile(torch.tensor([0.3, 0.8], dtype=distance.dtype))
    sizes = sizes.floor() if norm == "l0" else sizes
    report = sparring.audit(model, (model.x, model.y), sizes, norm=norm)
    for eps in sizes.tolist():
        assert torch.equal(stands(report, eps), distance > eps)
    assert report.warnings == []


def test_one_logit_stands_for_two_classes(linear):
    model = linear(2)

    class OneLogit(nn.Sequential):
        def forward(self, x):
            return super().forward(x).diff()[:, 0]

    report = sparring.audit(OneLogit(model), (model.x, model.y), 0.01)
    assert torch.equal(stands(report), model.distance("linf") > 0.01)


def test_the_table_names_each_answer(linear, tmp_path):
    model, names = linear(3), ["ant", "bee", "=cat"]
    labels = torch.cat([(model.y[:1] + 1) % 3, model.y[1:]])
    report = sparring.audit(model, (model.x, labels), 0.02, classes=names, out=tmp_path)
    assert {row.status for row in report.rows} == {"misclassified", "broken", "robust"}
    assert [row.prediction_name for row in report.rows] == [names[y] for y in model.y]
    named = [None if row.fooled_as is None else names[row.fooled_as] for row in report.rows]
    assert [row.fooled_as_name for row in report.rows] == named
    assert sparring.load_report(tmp_path).rows == report.rows


def test_a_targeted_audit_counts_only_its_class(linear):
    model = linear(3)
    report = sparring.audit(model, (model.x, model.y), 0.02, target=1)
    others = model.y != 1
    assert report.samples == others.sum()
    assert {row.fooled_as for row in report.rows if row.status == "broken"} == {1}
    assert stands(report)[model.distances("linf")[others, 1] > 0.02].all()
    examples = APGD(0.02, loss="margin")(model, model.x[others], model.y[others], target=1)
    assert not stands(report)[model(examples).argmax(1) == 1].any()


@pytest.mark.parametrize("norm", ["linf", "l2", "l1", "l0"])
def test_the_smallest_perturbations_give_the_whole_curve(norm, linear):
    model = linear(3)
    report = sparring.audit(model, (model.x, model.y), norm=norm, minimal=True)
    ratio = torch.tensor([row.smallest for row in report.rows]) / model.distance(norm)
    assert ratio.min() > 0.9999
    assert ratio.median() < 1.02
    assert report.smallest.curve[-1][1] == 0


def test_an_images_verdict_does_not_depend_on_its_company(hardened, clothes):
    x, y = (each[:48] for each in clothes)
    together = sparring.audit(hardened, (x, y), 0.1)
    some = list(range(47, 0, -4))
    apart = sparring.audit(hardened, (x[some], y[some]), 0.1, batch_size=3)
    assert [(row.status, row.attack) for row in apart.rows] == [
        (together.rows[index].status, together.rows[index].attack) for index in some
    ]


def test_several_eps_share_their_work_and_the_curve_never_rises(hardened, clothes):
    sizes, data = [0.02, 0.05, 0.1], tuple(each[:32] for each in clothes)
    report = sparring.audit(hardened, data, sizes)
    assert (stands(report).view(-1, 3).int().diff() <= 0).all()
    alone = [sparring.audit(hardened, data, eps) for eps in sizes]
    assert report.cost.forward < 0.75 * sum(each.cost.forward for each in alone)
    assert [result.robust for result in report.results] == [a.results[0].robust for a in alone]


@pytest.mark.slow
@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 1.5)])
def test_it_finds_all_that_apgd_does_for_far_less(norm, eps, activation, hardened, clothes):
    x, y = clothes[0][:40], clothes[1][:40]
    network = nn.Sequential(*(activation() if isinstance(m, nn.ReLU) else m for m in hardened))
    report = sparring.audit(network, (x, y), eps, norm=norm)
    examples = APGD(eps, norm=norm, steps=30, loss="dlr", rivals=9)(network, x, y)
    assert not stands(report)[network(examples).argmax(1) != y].any()
    assert report.cost.forward + report.cost.backward < 9800 / 20 * stands(report).sum()
    assert report.warnings == []


def test_more_effort_costs_more_and_finds_no_less(hardened, clothes):
    data = (clothes[0][:12], clothes[1][:12])
    reports = [
        sparring.audit(hardened, data, 0.1, effort=e) for e in ("quick", "standard", "thorough")
    ]
    for less, more in pairwise(reports):
        assert less.cost.forward < more.cost.forward
        assert less.results[0].robust >= more.results[0].robust


def test_the_cost_counts_every_pass(hardened, clothes):
    seen = {"forward": 0, "backward": 0}

    def count(module, inputs, output):
        seen["forward"] += len(output)
        if output.requires_grad:
            output.register_hook(lambda g: seen.update(backward=seen["backward"] + len(g)))

    hardened.register_forward_hook(count)
    cost = sparring.audit(hardened, clothes, 0.1, effort="quick").cost
    assert (cost.forward, cost.backward) == (seen["forward"], seen["backward"])


def test_poses_and_corruptions_are_counted(hardened, clothes):
    report = sparring.audit(
        hardened,
        clothes,
        rotate=20,
        shift=2,
        effort="quick",
        corruptions=True,
        corruption_set="basic",
    )
    assert report.pose.robust == report.clean - sum(bool(row.pose) for row in report.rows)
    assert 0 < report.pose.robust < report.clean
    brighter = (hardened((clothes[0] + 0.3).clamp(0, 1)).argmax(1) == clothes[1]).sum()
    assert {each.name: each.correct for each in report.corruptions}["brightness"][2] == brighter


@pytest.mark.slow
def test_the_public_models_fall_between_their_proofs_and_autoattack(public_data):
    folder = public_data / "classifiers"
    for known in csv.DictReader((folder / "reference.csv").read_text().splitlines()):
        report = sparring.audit(folder / known["model"], folder / known["data"], known["eps"])
        assert report.clean == int(known["clean"])
        robust, cost = report.results[0].robust, report.cost
        assert int(known["proved_robust"]) <= robust <= int(known["autoattack_robust"])
        assert 20 * (cost.forward + cost.backward) < int(known["autoattack_passes"])
        assert report.warnings == []


@pytest.mark.blank_charts
def test_saved_examples_reproduce_the_report(hardened, clothes, tmp_path):
    from PIL import Image

    x, y = clothes
    report = sparring.audit(hardened, (x, y), 0.1, out=tmp_path, save_examples=True)
    fooled = pictures = 0
    for row in csv.DictReader((tmp_path / "samples.csv").read_text().splitlines()):
        if row["status"] != "broken":
            continue
        path, index = tmp_path / row["example"], int(row["index"])
        forms = [np.load(path)]
        if path.with_suffix(".png").exists():
            forms.append(np.asarray(Image.open(path.with_suffix(".png")))[None] / np.float32(255))
        for form in map(torch.from_numpy, forms):
            assert (form - x[index]).abs().max() <= 0.1 + 1e-6
            assert hardened(form[None]).argmax() != y[index]
        fooled, pictures = fooled + 1, pictures + len(forms) - 1
    result = report.results[0]
    assert (fooled, pictures) == (report.clean - result.robust, result.broken_8bit)
    # 8-bit pixels reach only 25 of the 25.5 levels.
    assert pictures >= 0.9 * sparring.audit(hardened, (x, y), 25 / 255).results[0].broken > 0


class Thresholded(nn.Module):
    """Class 1 wins once enough weight is on pixels past 0.2; those below it count for nothing."""

    def __init__(self, needed):
        super().__init__()
        self.weight, self.needed = torch.linspace(0.7, 1, 256), needed

    def forward(self, x):
        lit = (60 * (x.flatten(1) - 0.2)).sigmoid() @ self.weight
        return torch.stack([torch.zeros_like(lit), lit - self.needed], 1)


def test_l2_finds_changes_that_pay_only_past_a_threshold():
    x, y = 0.02 * torch.rand(8, 1, 16, 16), torch.zeros(8, dtype=torch.int64)
    model, example = Thresholded(needed=13), x.clone()
    example[:, 0, -1] += 0.249  # 16 pixels, at a distance just under 1
    assert model(example).argmax(1).all()
    assert sparring.audit(model, (x, y), 1.0, norm="l2").results[0].broken == 8
