"""What a step does to the weights, against sums done by hand and a bare loop."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from sparring.core.errors import RunError
from sparring.training import Recipe, fit


def test_it_equals_a_bare_loop(data, dense, descent):
    ours, bare, batches = dense(), dense(), []

    def phase(step):
        batches.append((step.x, step.y))
        return {"net": F.cross_entropy(ours(step.x), step.y)}

    recipe = descent(ours, torch.optim.Adam, phases=[phase], schedule=lambda done: 1 - done)
    means = fit(recipe, data, epochs=2, batch_size=10)

    optimiser, losses = torch.optim.Adam(bare.parameters()), []
    for number, (x, y) in enumerate(batches[-6:]):
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - (number + 0.5) / 6)
        optimiser.zero_grad()
        losses.append(F.cross_entropy(bare(x), y))
        losses[-1].backward()
        optimiser.step()
    assert_close(ours.state_dict(), bare.state_dict())
    assert_close([each["net"] for each in means], torch.stack(losses).view(2, 3).mean(1).tolist())


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("together", "expected"), [(True, (1.7, 3.2)), (False, (1.7, 3.17))])
def test_a_loss_reaches_only_its_own_network(together, expected, shared, data):
    """a = 2 lowers a b, and b = 3 raises it: from the old a together, from the new one after."""
    networks = {"a": nn.ParameterList([torch.tensor(2.0)])}
    networks["b"] = nn.ParameterList([torch.tensor(3.0)])
    (a,), (b,) = networks.values()
    own = {name: torch.optim.SGD(each.parameters(), 0.1) for name, each in networks.items()}
    both = [lambda step: {"a": (product := a * b), "b": -product}]
    ordered = [lambda step: {"a": a * b}, lambda step: {"b": -a * b}]
    recipe = Recipe(
        networks=networks,
        optimisers=torch.optim.SGD([a, b], 0.1) if shared else own,
        phases=both if together else ordered,
        schedule=lambda done: 1,
    )
    fit(recipe, data, steps=1)
    assert (a.item(), b.item()) == pytest.approx(expected)


def test_a_weight_with_no_gradient_is_left_alone(data, dense, descent):
    net = dense()
    net.spare = nn.Parameter(torch.ones(2))
    fit(descent(net, torch.optim.AdamW), data, steps=2)
    assert net.spare.tolist() == [1, 1]


@pytest.mark.parametrize("parts", [2, 3, 50])
def test_accumulating_changes_nothing_even_with_dropout(parts, data, dense, descent):
    whole, split = dense(nn.Dropout()), dense(nn.Dropout())
    fit(descent(whole), data, epochs=2, batch_size=11)
    fit(descent(split), data, epochs=2, batch_size=11, accumulate=parts)
    assert_close(split.state_dict(), whole.state_dict())


def test_clipping_bounds_the_step(data, dense, descent):
    net = dense()
    before = parameters_to_vector(net.parameters())
    fit(descent(net), data, steps=1, clip=0.01)
    moved = (parameters_to_vector(net.parameters()) - before).norm()
    assert moved.item() == pytest.approx(0.1 * 0.01, rel=1e-3)


@pytest.mark.parametrize("spoil", [lambda x: x + math.inf, lambda x: x + (0 * x).sqrt()])
def test_a_step_that_is_not_finite_changes_nothing(spoil, data, dense, descent):
    net = dense(nn.BatchNorm1d(8))
    before = copy.deepcopy(net.state_dict())
    recipe = descent(net, phases=[lambda step: {"net": spoil(net(step.x).square().mean())}])
    assert fit(recipe, data, steps=1) == [{"net": None}]
    assert_close(net.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(RunError, match="100 steps were not finite"):
        fit(recipe, data, steps=200)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_computes_narrow_and_lands_close(precision, data, dense, descent):
    exact, mixed, types = dense(), dense(), set()
    mixed.register_forward_hook(lambda module, given, output: types.add(output.dtype))
    fit(descent(exact), data, steps=5)
    fit(descent(mixed), data, steps=5, precision=precision)
    assert types == {{"bf16": torch.bfloat16, "fp16": torch.float16}[precision]}
    assert_close(mixed.state_dict(), exact.state_dict(), atol=2e-3, rtol=0)


def test_the_callers_modes_rates_and_random_state_come_back(data, dense, descent):
    net = dense(nn.Dropout()).eval()
    recipe, state = descent(net, schedule=lambda done: 0.5), torch.get_rng_state()
    with torch.no_grad():
        fit(recipe, data, steps=1)
    assert not any(part.training for part in net.modules())
    assert "forward" not in vars(net[2])
    assert recipe.optimisers.param_groups[0]["lr"] == 0.1
    assert torch.equal(torch.get_rng_state(), state)


def test_a_network_that_needs_contiguous_tensors_trains(data, descent):
    class Viewing(nn.Conv2d):
        def forward(self, x):
            return super().forward(x.expand(-1, 2, -1, -1)).view(len(x), -1)

    first, *_, last = fit(descent(Viewing(2, 3, 3)), data, epochs=5)
    assert last["net"] < first["net"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_fused_optimisers_state_follows_the_layout_there_and_back(layout, data, descent):
    def trained(fused):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Conv2d(1, 4, 2), nn.Conv2d(4, 3, 3), nn.Flatten())
        net.to(memory_format=layout)
        optimiser = torch.optim.Adam(net.parameters(), 0.01, fused=fused)
        for _ in range(2):
            F.cross_entropy(net(data[0]), data[1]).backward()
            optimiser.step()
            fit(descent(net, optimisers=optimiser), data, steps=2)
        assert net[1].weight.is_contiguous(memory_format=layout)
        return net.state_dict()

    assert_close(trained(fused=True), trained(fused=False))


@pytest.mark.slow
def test_compiled_networks_take_two_losses_from_one_pass(data, dense, monkeypatch):
    compile_module = nn.Module.compile
    monkeypatch.setattr(nn.Module, "compile", lambda net: compile_module(net, backend="aot_eager"))

    def trained(compile):
        a, b = dense(), nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
        both = nn.ModuleDict({"a": a, "b": b})

        def contest(step):
            return {"a": (loss := F.cross_entropy(b(a(step.x)), step.y)), "b": -loss}

        optimiser = torch.optim.SGD(both.parameters(), 0.1)
        recipe = Recipe(networks=dict(both), optimisers=optimiser, phases=[contest])
        # The short last batch is compiled for any size, which is when buffers are donated.
        fit(recipe, data, epochs=1, batch_size=16, compile=compile)
        return both.state_dict()

    assert_close(trained(compile=True), trained(compile=False))
    assert torch._functorch.config.donated_buffer
