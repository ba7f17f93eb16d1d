import copy
import hashlib

import numpy as np
import pytest
import torch
from torch import fx

from sparring.core.errors import InputError, import_extra
from sparring.loading import load_model
from sparring.loading.class_names import names_in

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def onnx():
    return import_extra("onnx", extra="onnx", needed_for="This test")


@pytest.fixture
def export(tmp_path, onnx):
    def write(module, x, *, dynamic=False, dynamo=False, outputs=None):
        path = tmp_path / "model.onnx"
        axes = {"dynamic_axes": {"x": {0: "N"}}} if dynamic else {}
        names = {"input_names": ["x"], "output_names": outputs}
        torch.onnx.export(module, (x,), path, dynamo=dynamo, verbose=False, **names, **axes)
        return path

    return write


def load(path, **options):
    return load_model(path, device="cpu", **options)


def test_a_graph_converts_to_plain_operators(net, images, export, assert_same, calls_in, capfd):
    path = export(net, images, dynamic=True)
    capfd.readouterr()
    model = load(path, data_shape=(1, 30, 30))
    assert_same(model, net)
    assert capfd.readouterr().out == ""
    assert (model.preprocessing.size, model.configured, model.notes) == ((8, 12), False, ())
    assert model.digest == hashlib.sha256(path.read_bytes()).hexdigest()
    assert not model.judge(images.clone().requires_grad_()).requires_grad
    assert model(images[:0]).shape == (0, 5)
    tuned = copy.deepcopy(model.network).to(memory_format=torch.channels_last)
    torch.testing.assert_close(tuned(images), net(images))
    calls = [name for name in calls_in(tuned, images) if name != "size"]
    assert calls == ["conv2d", "relu", "max_pool2d", "reshape", "linear"]


@pytest.mark.parametrize(("rows", "dynamic"), [(1, False), (3, False), (1, True)])
def test_a_batch_size_baked_into_a_reshape(net, wrap, images, export, assert_same, rows, dynamic):
    baked = wrap(lambda n, x: n[5](n[:4](x).reshape(rows, -1)))
    model = load(export(baked, images[:rows], dynamic=dynamic))
    assert isinstance(model.network, fx.GraphModule)
    assert_same(model, net)


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention(transformer, images, export, assert_same, calls_in, dynamic):
    model = load(export(transformer, images[:1], dynamic=dynamic))
    assert_same(model, transformer)
    assert calls_in(model.network, images).count("softmax") <= 1  # no loop over the rows


@pytest.mark.slow
@pytest.mark.parametrize("network", ["net", "transformer"])
def test_todays_exporter(network, request, images, export, assert_same):
    module = request.getfixturevalue(network)
    assert_same(load(export(module, images[:1], dynamo=True)), module)


def test_a_batch_norm_that_follows_no_convolution(net, images, export, assert_same):
    module = torch.nn.Sequential(torch.nn.BatchNorm2d(images.shape[1]), net)
    module(images)  # gives it statistics
    model = load(export(module.eval(), images))
    assert model.notes == ()
    assert_same(model, module)


@pytest.mark.parametrize("external", [False, True])
def test_weights_that_the_exporter_shares(images, export, onnx, assert_same, external):
    twin = torch.nn.Conv2d(16, 16, 3)
    layers = [torch.nn.Conv2d(3, 16, 1), twin, torch.nn.ReLU(), copy.deepcopy(twin)]
    module = torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    graph = onnx.load(path := export(module, images, dynamic=True))
    assert "Identity" in {node.op_type for node in graph.graph.node}
    onnx.save(graph, path, save_as_external_data=external, location="data")
    assert_same(load(path), module)


def test_nhwc(net, wrap, images, export, assert_same):
    module = wrap(lambda n, x: n(x.permute(0, 3, 1, 2)))
    assert_same(load(export(module, images.permute(0, 2, 3, 1), dynamic=True)), net)


@pytest.mark.parametrize("shape", [(36,), (6, 6)])
def test_flat_input_and_no_channel_axis(export, assert_same, shape):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 3))
    model = load(export(module, torch.rand(1, *shape)), data_shape=(3, 9, 9))
    assert (model.preprocessing.channels, model.preprocessing.size) == (1, (6, 6))
    assert_same(model, module, torch.rand(4, 1, 6, 6))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_other_floats(images, export, assert_same, dtype):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(288, 3)).to(dtype)
    model = load(export(module, images.to(dtype), dynamic=True))
    assert_same(model, lambda x: module(x.to(dtype)), tolerance=5e-3)


def test_bytes(net, wrap, images, export, calls_in):
    path = export(wrap(lambda n, x: n(x.float() / 255)), (images * 255).byte(), dynamic=True)
    model = load(path)
    expected = net((images * 255).round() / 255)
    torch.testing.assert_close(model.judge(images), expected)
    torch.testing.assert_close(model(images), expected)
    assert model(images.requires_grad_()).requires_grad
    assert "round" in calls_in(model.network, images)
    with pytest.raises(InputError, match="takes bytes"):
        load(path, mean=[0.5])


def test_external_data_is_loaded_and_hashed(net, images, export, onnx, assert_same):
    path = export(net, images, dynamic=True)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    model, data = load(path), path.with_name("data")
    assert_same(model, net)
    assert model.digest == hashlib.sha256(path.read_bytes() + data.read_bytes()).hexdigest()
    data.unlink()
    with pytest.raises(InputError, match="'data', which is missing"):
        load(path)


def test_the_scores_are_found_among_several_outputs(net, wrap, images, export, assert_same):
    module = wrap(lambda n, x: (n(x).argmax(1), n[:5](x), n(x)))
    path = export(module, images, dynamic=True, outputs=["label", "features", "logits"])
    assert_same(load(path), net)


def test_probabilities_and_one_sigmoid(wrap, images, export):
    for form in (lambda n, x: n(x).softmax(1), lambda n, x: n(x)[:, :1].sigmoid()):
        model = load(export(wrap(form), images, dynamic=True))
        assert (model.probabilities, model.notes) == (True, ())


def test_class_names_in_metadata(net, images, export, onnx):
    graph = onnx.load(path := export(net, images))
    for text, expected in [("a, b,c,d,e", "abcde"), ('["a", "b", "c", "d", "e', "01234")]:
        onnx.helper.set_model_props(graph, {"names": text})
        onnx.save(graph, path)
        assert load(path).classes.names == tuple(expected)


@pytest.mark.parametrize(
    "text",
    [
        "a;b;é;",
        "a\r\nb\r\né\r\n",
        ' ["a", "b", "\\u00e9"]',
        "{1: 'b', 0: 'a', 2: 'é'}",
        '{"1": "a", "2": "b", "3": "é"}',
        '{"b": 1, "é": 2, "a": 0}',
    ],
)
def test_each_form_of_class_names(text):
    assert names_in(text, starts=(0, 1)) == ["a", "b", "é"]


def test_a_graph_that_does_not_convert_has_no_gradient(net, images, export, onnx):
    graph = onnx.load(path := export(net, images, dynamic=True))
    relu = next(node for node in graph.graph.node if node.op_type == "Relu")
    relu.op_type, relu.domain = "QuickGelu", "com.microsoft"
    graph.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(graph, path)
    model = load(path)
    assert [code for code, _ in model.notes] == ["onnx-not-converted"]
    assert "QuickGelu" in model.notes[0][1]
    scores = copy.deepcopy(model.network)(images.requires_grad_())
    assert torch.equal(scores, model.judge(images))
    assert not scores.requires_grad


def test_a_wrong_conversion_is_not_used(net, images, export, monkeypatch):
    path = export(net, images, dynamic=True)
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: x.abs())
    model = load(path)
    assert "differ" in dict(model.notes)["onnx-not-converted"]
    assert torch.equal(model(images), model.judge(images))


def test_what_does_not_fit_is_refused(net, wrap, images, export):
    path = export(net, images)
    with pytest.raises(InputError, match="fixed at 3 x 8 x 12"):
        load(path, size=(9, 9))
    with pytest.raises(InputError, match="--weights cannot be used"):
        load(path, weights="w.pt")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="damaged or incomplete"):
        load(path)
    with pytest.raises(InputError, match="Return the predictions"):
        load(export(net, images, outputs=["boxes"]))


@pytest.mark.parametrize(
    ("name", "data"), [("mnist_cnn_a_adv", "mnist200"), ("cifar_cnn_a_mix", "cifar200")]
)
def test_published_networks(public_data, name, data):
    model = load(public_data / "classifiers" / f"{name}.onnx")
    x = torch.from_numpy(np.load(public_data / "classifiers" / f"{data}.npz")["x"]) / 255
    assert isinstance(model.network, fx.GraphModule)
    torch.testing.assert_close(model(x), model.judge(x), atol=1e-4, rtol=0)
