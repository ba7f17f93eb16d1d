import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.loading import load_model

SHAPE = (3, 8, 12)


def test_a_module_is_used_as_it_is(net, assert_same):
    model = load_model(net, data_shape=SHAPE)
    assert model.network is net
    assert model.original is None
    assert model.preprocessing == Preprocessing(3, (8, 12))
    assert model.classes == Classes.numbered(5)
    assert (model.configured, model.probe_passes, model.notes) == (False, 2, ())
    assert_same(model, net)


@pytest.mark.parametrize("fails", [False, True])
def test_the_module_and_the_random_state_come_back_untouched(net, wrap, fails):
    def noisy(network, x):
        scores = network(x + torch.randn_like(x) * random.random() * np.random.rand())
        return scores.absent if fails else scores

    module = wrap(noisy).train()
    net[2].eval()
    before = copy.deepcopy(module.state_dict())
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].tolist()
    try:
        load_model(module, size=(8, 12))
    except InputError:
        assert fails
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert [layer.training for layer in net] == [True, True, False, True, True, True]
    assert all(p.grad is None and p.requires_grad for p in module.parameters())
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states[1:]


def test_weights_go_into_a_copy(net, images, tmp_path):
    other = copy.deepcopy(net)
    other[-1].bias.data += 1
    torch.save(other.state_dict(), tmp_path / "w.pt")
    before = net(images)
    model = load_model(net, weights=tmp_path / "w.pt", data_shape=SHAPE)
    assert torch.equal(net(images), before)
    torch.testing.assert_close(model(images), before + 1)


@pytest.mark.parametrize(
    "form",
    [
        lambda n, x: {"logits": n(x), "features": x},
        lambda n, x: (n(x), x),
        lambda n, x: SimpleNamespace(logits=n(x)),
        lambda n, x: n(x).log_softmax(1),
        lambda n, x: n(x).softmax(1),
        lambda n, x: n(x).half().softmax(1).float(),
        lambda n, x: n(x)[:, :, None, None],
        lambda n, x: n(torch.from_numpy(x.numpy())).numpy(),
        lambda n, x: n(x.mul_(2).div_(2)),
    ],
)
def test_every_form_of_output_gives_the_same_distribution(net, wrap, images, form):
    model = load_model(wrap(form), data_shape=SHAPE)
    with torch.no_grad():
        expected = net(images).softmax(1)
        torch.testing.assert_close(model(images).softmax(1), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_any_precision_loads_under_any_mode(net, images, dtype, mode):
    expected = net(images)
    net.to(dtype)
    with mode():
        model = load_model(net, data_shape=SHAPE)
    torch.testing.assert_close(model(images), expected, atol=0.03, rtol=0)
    assert net[0].weight.dtype == dtype


def test_a_module_built_under_inference_mode_has_gradients(images):
    with torch.inference_mode():
        module = nn.Sequential(nn.Flatten(), nn.Linear(288, 3))
    x = images.requires_grad_()
    load_model(module, data_shape=SHAPE)(x)[:, 0].sum().backward()
    assert torch.equal(x.grad[0].flatten(), module[1].weight[0])


def test_wrappers_are_taken_off(net):
    assert load_model(nn.DataParallel(net), data_shape=SHAPE).network is net


def test_normalisation_and_classes_are_applied(net, assert_same):
    classes = Classes(tuple("abcde"))
    model = load_model(net, size=(8, 12), mean=[0.5], std=[0.5, 0.25, 1], classes=classes)
    assert model.classes is classes
    assert model.configured
    assert_same(model, lambda x: net((x - 0.5) / torch.tensor([0.5, 0.25, 1]).view(3, 1, 1)))


def test_a_model_comes_back_as_it_is_unless_overridden(net, assert_same):
    model = load_model(net, data_shape=SHAPE, mean=[0.5])
    assert load_model(model, device="cpu", data_shape=(1, 2, 2)) is model
    changed = load_model(model, std=[0.5])
    assert model.std is None
    assert (changed.digest, changed.configured) == (model.digest, False)
    assert_same(changed, lambda x: net((x - 0.5) / 0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": [0.5, 0.5]}, "mean has 2 values, but the model takes 3 channels"),
        ({"classes": Classes(("a", "b"))}, "names 2 classes, but the model has 5"),
        ({"device": "gpu"}, "not a device"),
    ],
)
def test_bad_options_are_named(net, options, message):
    with pytest.raises(InputError, match=message):
        load_model(net, data_shape=SHAPE, **options)
