import copy

import pytest
import torch
from torch import nn
from torch.optim import SGD
from torch.testing import assert_close

from sparring import InputError, load_model
from sparring.threats import Ball
from sparring.training import Step, fit, recipes


def _pair(net, other):
    return {
        "networks": {"net": net, "other": other},
        "optimisers": SGD(nn.ModuleList([net, other]).parameters(), 0.1),
    }


def _returning(make):
    return lambda net: {"phases": [lambda step: make(net(step.x))]}


MALFORMED = {
    "map one or more names": lambda net: {"networks": [net]},
    "list of one or more functions": lambda net: {"phases": []},
    "must be one optimiser": lambda net: {"optimisers": [SGD(net.parameters())]},
    "in only one of": lambda net: {"optimisers": {"nett": SGD(net.parameters())}},
    "is no torch.optim.Optimizer": lambda net: {"optimisers": {"net": SGD}},
    "does not hold all": lambda net: {"optimisers": SGD(net[1].parameters())},
    "in none of the recipe's": lambda net: {
        "optimisers": SGD([*net.parameters(), nn.Parameter(torch.ones(1))])
    },
    "would freeze nothing": lambda net: {"freeze": ["net.7"]},
    "no weights left": lambda net: {"freeze": ["*"]},
    "share weights": lambda net: _pair(net, net[1]),
    "No phase returns a loss for 'other'": lambda net: _pair(net, nn.Linear(1, 1)),
    "returns a Tensor": _returning(torch.sum),
    "loss for 'nett'": _returning(lambda scores: {"nett": scores.sum()}),
    "one number with": _returning(lambda scores: {"net": scores}),
    "with a gradient": _returning(lambda scores: {"net": scores.sum().detach()}),
    "does not depend": _returning(lambda _: {"net": torch.ones((), requires_grad=True)}),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_recipe_is_refused_before_the_first_step(message, data, dense, descent):
    net = dense(nn.BatchNorm1d(8))
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(InputError, match=message):
        fit(descent(net, **MALFORMED[message](net)), data, steps=1)
    assert_close(net.state_dict(), before, rtol=0, atol=0)


def test_frozen_weights_and_their_statistics_stay(data, dense, descent):
    net = dense(nn.BatchNorm1d(8))
    before = copy.deepcopy(net.state_dict())
    fit(descent(net, freeze=["net.2", "*.bias"]), data, steps=2)
    moved = {name for name, now in net.state_dict().items() if not torch.equal(now, before[name])}
    assert moved == {"1.weight", "4.weight"}


def test_noise_follows_the_image_and_its_purpose(data):
    x, y = data
    whole, part = (
        Step(x=x[rows], y=y[rows], keys=torch.arange(23)[rows], done=0) for rows in (..., [7, 2])
    )
    assert torch.equal(whole.noise(5)[[7, 2]], part.noise(5))
    assert not torch.equal(part.noise(5), part.noise(5, purpose="other"))


def test_each_phase_draws_anew(data, dense, descent):
    net, draws = dense(), []

    def phase(step):
        draws.append(step.noise(2))
        return {"net": net(step.x).mean()}

    fit(descent(net, phases=[phase] * 3), data, steps=1)
    assert len({each.sum().item() for each in draws[-3:]}) == 3


def test_freezing_a_model_takes_its_networks_own_names(dense, descent):
    model = load_model(dense(), size=4, channels=1)
    descent(model, freeze=["net.1"])
    assert [weight.requires_grad for weight in model.parameters()] == [False, False, True, True]


def test_freezing_all_that_the_loss_depends_on_is_named(data, dense):
    net = dense().requires_grad_(False)
    net.spare = nn.Parameter(torch.ones(2))
    model = load_model(net, size=4, channels=1)
    with pytest.raises(InputError, match=r"phase 'pgd'.*freeze fewer"):
        fit(recipes.pgd(model, recipes.Choices(Ball("linf", 0.1), 0.01)), data, steps=1)
