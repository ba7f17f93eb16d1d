import copy

import pytest
import torch
from torch import fx, nn

from sparring.core.errors import InputError
from sparring.loading import load_model

pytestmark = pytest.mark.filterwarnings("ignore")


class Branching(nn.Linear):
    def forward(self, x):
        scores = nn.functional.linear(x.flatten(1), self.weight, self.bias)
        return -scores if bool(x.max() > 5) else scores


@pytest.mark.parametrize(
    "scripted",
    [
        lambda net, x: torch.jit.script(copy.deepcopy(net).train()),
        lambda net, x: torch.jit.trace(net, x[:1]),
        lambda net, x: torch.jit.freeze(torch.jit.script(net)),
    ],
)
def test_torchscript_becomes_a_graph_that_python_can_see(
    net, images, tmp_path, assert_same, calls_in, scripted
):
    scripted(net, images).save(tmp_path / "model.pt")
    model = load_model(tmp_path / "model.pt", data_shape=(3, 8, 12), device="cpu")
    assert isinstance(model.original, torch.jit.ScriptModule)
    assert {"relu", "max_pool2d"} <= set(calls_in(copy.deepcopy(model.network), images))
    assert_same(model, net)


def test_a_script_object_is_left_as_it_was(transformer, assert_same):
    script = torch.jit.script(transformer).train()
    model = load_model(script, size=(8, 12))
    assert isinstance(model.network, fx.GraphModule)
    assert script.training
    assert all(parameter.grad is None for parameter in script.parameters())
    assert_same(model, transformer)
    assert load_model(torch.jit.script(transformer), size=(8, 12)).digest == model.digest


def test_a_trace_with_a_batch_of_one_baked_in(net, wrap, images, assert_same):
    script = torch.jit.trace(wrap(lambda n, x: n[5](n[:4](x).view(1, -1))), images[:1])
    assert_same(load_model(script, size=(8, 12)), net)


def test_a_script_that_branches_on_pixels_is_kept():
    script = torch.jit.script(Branching(288, 3))
    model = load_model(script, data_shape=(3, 8, 12))
    assert (model.network, model.original, model.notes) == (script, None, ())


def test_a_scripts_own_error_is_quoted(net, tmp_path):
    torch.jit.script(net).save(tmp_path / "model.ts")
    with pytest.raises(InputError, match="cannot be multiplied"):
        load_model(tmp_path / "model.ts", size=(9, 9))
    with pytest.raises(InputError, match="--weights cannot be used"):
        load_model(tmp_path / "model.ts", weights="w.pt")
