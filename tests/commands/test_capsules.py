"""`capsules` in every command."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sparring
from sparring import InputError
from sparring.attacks.meter import Meter
from sparring.loading import save_model
from sparring.nets import CapsuleNet, spread_loss, spread_margin
from sparring.nets.capsules import cpu_kernels
from sparring.search.diagnosis import diagnose
from sparring.search.self_checks import CheckedSearch
from sparring.training.losses import own_loss

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

TINY = "capsules:features=8,primary=2,first=4,second=4"


def stripes(count, side=24, seed=0):
    """Class 0 is brighter on the left, class 1 at the top and class 2 on the right."""
    y, ramp = torch.arange(count) % 3, torch.linspace(0.3, 0, side).expand(side, side)
    noise = torch.rand(count, 1, side, side, generator=torch.Generator().manual_seed(seed))
    return torch.stack([ramp, ramp.T, ramp.flip(1)])[y, None] + 0.2 + 0.3 * noise, y


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capsules")
    settings = {"recipe": "natural", "steps": 80, "batch_size": 8, "test_data": stripes(30, seed=1)}
    report = sparring.train(f"{TINY},floor=1e-5", stripes(120), out=folder, **settings)
    return folder, report


def test_it_learns_and_its_folder_opens_with_its_options(run):
    folder, report = run
    assert report.audit.clean == 30
    assert json.loads((folder / "model.json").read_text())["config"]["floor"] == 1e-5
    x = stripes(4)[0]
    for model in (sparring.load_model(folder), sparring.load_model("capsules", weights=folder)):
        assert torch.equal(model(x), report.trained_model(x))


def test_the_audit_attacks_before_the_sigmoid_and_through_the_votes(run):
    model = sparring.load_model(run[1].trained_model.network, size=24, channels=1)
    found, x = diagnose(model, Meter()), stripes(2)[0]
    assert [route.name for route in found.routes if route.name != "bypass"] == ["exact", "votes"]
    assert_close(found.queries.scores(x).sigmoid(), run[1].trained_model.network(x))
    assert not found.findings


def test_an_audit_breaks_what_pgd_breaks(run):
    model, (x, y) = sparring.load_model(run[0]), stripes(6, seed=2)
    report = sparring.audit(model, (x, y), [0.001, 0.1], effort="quick")
    examples = sparring.attacks.PGD(0.1, steps=10)(model, x, y)
    assert report.results[0].robust == 6
    assert report.results[1].robust <= int((model(examples).argmax(1) == y).sum()) < 6


def test_the_votes_break_a_network_whose_routing_misleads(run, monkeypatch):
    model, data, backward = sparring.load_model(run[0]), stripes(6, seed=2), cpu_kernels.backward

    def misleading(given, plan, trace, work, d_routed, d, *rows):
        backward(given, plan, trace, work, d_routed, d, *rows)
        if len(plan.sharpness) > 1 and len(plan.children) == 1:  # the class layer's routing
            d.pose[slice(*rows)] *= -1
            d.activation[slice(*rows)] *= -1

    def spoilt_after_the_diagnosis(*arguments, run=CheckedSearch.run, **keywords):
        monkeypatch.setattr(cpu_kernels, "backward", misleading)
        run(*arguments, **keywords)

    monkeypatch.setattr(CheckedSearch, "run", spoilt_after_the_diagnosis)
    report = sparring.audit(model, data, 0.2, effort="quick")
    assert report.results[0].robust == report.results[0].inconclusive == 0
    assert "votes-beat-gradients" in {each.code for each in report.warnings}


def test_predict_and_patch_take_it(run):
    assert sparring.predict(run[0], stripes(9, seed=3)).clean == 9
    settings = {"area": 0.3, "target": 0, "budget": 200, "loss": "own"}
    (result,) = sparring.patch(
        run[0], stripes(40), test_data=stripes(30, seed=1), **settings
    ).results
    assert result.success > result.control


@pytest.mark.slow
def test_a_network_of_ones_own_keeps_its_scores_through_onnx(run, tmp_path):
    own = sparring.load_model(nn.Sequential(run[1].trained_model.network), size=24, channels=1)
    save_model(own, tmp_path)
    x = stripes(3)[0]
    assert (tmp_path / "model.onnx").exists()
    assert_close(sparring.load_model(tmp_path).judge(x), own(x), atol=1e-3, rtol=0)


def test_a_decoder_of_another_size_is_refused():
    net = CapsuleNet(1, 3, features=2, primary=1, first=1, second=1, decoder=True, size=(8, 9))
    with pytest.raises(InputError, match="--size 8x9"):
        sparring.train(net, stripes(20), recipe="natural", steps=1)


@pytest.mark.parametrize("recipe", ["pgd", "trades", "fast", "generator"])
def test_every_recipe_moves_every_weight(recipe):
    start = sparring.load_model(
        f"{TINY},affine=true,dropout=0.2,decoder=true", size=24, channels=1, classes=["0", "1", "2"]
    )
    settings = {"eps": 0.3, "steps": 2, "batch_size": 4, "test_limit": 1}
    report = sparring.train(start, stripes(20), recipe=recipe, **settings)
    pairs = zip(start.parameters(), report.trained_model.parameters(), strict=True)
    assert not any(torch.equal(*pair) for pair in pairs)
    assert not report.skipped_steps


def test_other_classes_get_a_new_head(run):
    x, y = stripes(30)
    report = sparring.train(run[0], (x, y % 2), recipe="natural", steps=1, freeze="stem")
    assert report.trained_model.network(x).shape == (30, 2)
    assert torch.equal(
        report.trained_model.network.stem.weight, run[1].trained_model.network.stem.weight
    )


def test_its_own_loss_is_the_spread_loss_inside_any_module():
    net, (x, y) = nn.Sequential(nn.Identity(), CapsuleNet(1, 3)), stripes(3)
    model = sparring.load_model(net, size=24, channels=1)
    assert_close(own_loss(model, x, y, 0.5), spread_loss(net(x), y, spread_margin(0.5)))


@pytest.mark.parametrize(
    ("options", "message"),
    [("rounds=3", "no option 'rounds'"), ("iterations=x", "integer"), ("first=99999", "1024")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        sparring.audit(f"capsules:{options}", stripes(3), 0.1)


def test_a_training_of_format_1_resumes_from_its_own_start(tmp_path):
    shutil.copytree(Path(__file__).with_name("capsules_format_1"), tmp_path / "old")
    x = (torch.arange(40 * 256).view(40, 1, 16, 16) ** 2 % 251).to(torch.uint8)
    name = "capsules:features=4,primary=2,first=2,second=2"
    train = partial(sparring.train, data=(x, torch.arange(40) % 2), recipe="natural", steps=6)
    resumed = train(name, batch_size=8, out=tmp_path / "old", resume=True)
    unbroken = train(f"{name},aligned=false", batch_size=8)
    assert resumed.resumed_from_step == 2
    assert resumed.before.model.sha256 == unbroken.before.model.sha256
    assert train(name, batch_size=8, out=tmp_path / "old", resume=True).steps == 6  # finished
