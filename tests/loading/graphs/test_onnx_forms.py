"""ONNX files as converters leave them: nodes in any order, half precision, any input layout."""

import copy
import math
import random

import pytest
import torch
from torch import nn

from sparring.core.errors import InputError, import_extra
from sparring.loading import load_model
from sparring.loading.graphs.input_layout import Layout

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def onnx():
    return import_extra("onnx", extra="onnx", needed_for="This test")


@pytest.fixture
def export(tmp_path, onnx):
    def write(module, x, *, free=(), change=lambda model: model):
        path, axes = tmp_path / "model.onnx", {"x": list(free)}
        torch.onnx.export(module, (x,), path, dynamo=False, input_names=["x"], dynamic_axes=axes)
        onnx.save(change(onnx.load(path)), path)
        return path

    return write


def load(path, **options):
    return load_model(path, device="cpu", **options)


def codes(model):
    return {code for code, _ in model.notes}


def reordered(graph, arrange):
    nodes = [copy.deepcopy(node) for node in graph.node]
    arrange(nodes)
    del graph.node[:]
    graph.node.extend(nodes)


@pytest.mark.parametrize("seed", range(3))
def test_nodes_in_any_order(net, wrap, images, export, assert_same, seed):
    def shuffled(model):
        reordered(model.graph, random.Random(seed).shuffle)
        return model

    module = wrap(lambda n, x: (n(x) + n(x * x).tanh(), n[:5](x))[: 1 + seed % 2])
    model = load(export(module, images, free=[0], change=shuffled))
    assert_same(model, lambda x: module(x)[0])


def test_a_branch_is_sorted_and_waits_for_what_it_reads(onnx, tmp_path, assert_same):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[N, 1, 2, 2] x) => (float[N, 4] logits) <bool yes = {1}> {
            logits = If(yes) <
                then_branch = a () => (float[N, 4] p) { p = Neg(t)  t = Tanh(flat) },
                else_branch = b () => (float[N, 4] q) { q = Relu(flat) }
            >
            flat = Flatten(x)
        }""")
    onnx.save(model, tmp_path / "if.onnx")
    assert_same(load(tmp_path / "if.onnx"), lambda x: -x.flatten(1).tanh(), torch.rand(3, 1, 2, 2))


@pytest.mark.parametrize("keep_io_types", [True, False])
@pytest.mark.parametrize("network", ["net", "shared", "blocked", "transformer"])
def test_half_precision(net, transformer, images, export, assert_same, network, keep_io_types):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    twin = nn.Conv2d(3, 3, 3, padding=1)  # exported once, and reached through an Identity
    shared = nn.Sequential(nn.BatchNorm2d(3), twin, nn.ReLU(), copy.deepcopy(twin), net).eval()
    module = {"shared": shared, "transformer": transformer}.get(network, net)
    blocked = ["Conv"] if network == "blocked" else None  # stays float32, between casts

    def halved(model):
        return convert_float_to_float16(model, keep_io_types=keep_io_types, op_block_list=blocked)

    model = load(export(module, images[:1], free=[0], change=halved))
    assert codes(model) == set()
    x = images.clone().requires_grad_()
    torch.testing.assert_close(model.judge(x), module(x), atol=1e-2, rtol=0)
    ours, true = (torch.autograd.grad(f(x)[:, 1].sum(), x)[0].flatten() for f in (model, module))
    assert torch.cosine_similarity(ours, true, 0) > 0.97


class Dense(nn.Module):
    """Reads its input's values in the order in which they lie."""

    def __init__(self, values, output):
        super().__init__()
        self.layer, self.output = nn.Linear(values, 5), output

    def forward(self, x):
        return self.layer(x.reshape(-1, self.layer.in_features)).reshape(self.output)


GREY, COLOUR = (1, 6, 6), (3, 4, 4)


@pytest.mark.parametrize(
    ("dims", "output", "shape", "channels_last"),
    [
        ((1, 36, 1), (1, 5), GREY, False),
        ((1, 1, 36), (1, 1, 5), GREY, False),
        ((1, 36, 1, 1), (1, 5, 1, 1), GREY, False),
        ((1, 1, 1, 36), (1, 5), GREY, False),
        ((2, 36, 1), (2, 5), GREY, False),
        ((1, 1, 1, 6, 6), (1, 5), GREY, False),
        ((1, 6, 6, 1), (1, 5), GREY, False),
        ((36,), (5,), GREY, False),
        ((36, 1), (5, 1), GREY, False),
        ((1, 3, 16), (1, 5), COLOUR, False),
        ((1, 16, 3), (1, 5), COLOUR, True),
        ((1, 3, 1, 4, 4), (1, 5), COLOUR, False),
        ((3, 4, 4), (5,), COLOUR, False),
        ((4, 4, 3), (1, 5), COLOUR, True),
        ((6, 6), (5,), GREY, False),
    ],
    ids=str,
)
def test_any_layout_that_holds_the_image(export, assert_same, dims, output, shape, channels_last):
    module = Dense(math.prod(shape), output)
    path = export(module, torch.rand(dims))
    for data_shape in (shape, None):
        model = load(path, data_shape=data_shape)
        assert (model.preprocessing.shape, codes(model)) == (shape, set())
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    assert_same(model, lambda x: module.layer(x.permute(order).flatten(1)), torch.rand(3, *shape))


def test_a_flat_input_takes_images_that_are_not_square(export, assert_same):
    module = Dense(24, (-1, 5))
    path = export(module, torch.rand(1, 24, 1), free=[0])
    assert_same(load(path, data_shape=(1, 4, 6)), module, torch.rand(3, 1, 4, 6))
    with pytest.raises(InputError, match="fixed at 24 x 1"):
        load(path, size=(5, 5))


@pytest.mark.parametrize(
    ("dims", "first"),
    [
        ((None, 3, None, None), None),
        ((None, 3, None, 32), None),
        ((None, None, None, 3), None),
        ((1, None, 32, 32), (3, 32, 32)),
        ((1, 5, 32, 48), (5, 32, 48)),
        ((1, 16, 64), (1, 16, 64)),
        ((8, 3072), (3, 32, 32)),
        ((1, 1, 1, 50), (1, 1, 50)),
    ],
    ids=str,
)
def test_the_shape_that_an_input_suggests(dims, first):
    assert next(iter(Layout.declared(dims, torch.float32).shapes()), None) == first


def test_rows_and_columns_are_never_refolded(export):
    with pytest.raises(InputError, match="fixed at 4 x 9"):
        load(export(Dense(36, (1, 5)), torch.rand(1, 4, 9)), size=(6, 6))


@pytest.mark.parametrize("channels_last", [True, False])
def test_the_graph_says_how_a_flat_colour_image_is_ordered(
    net, wrap, export, assert_same, channels_last
):
    def unfolded(x):
        return x.view(-1, 8, 12, 3).permute(0, 3, 1, 2) if channels_last else x.view(-1, 3, 8, 12)

    path = export(wrap(lambda n, x: n(unfolded(x * 2))), torch.rand(1, 288), free=[0])
    model = load(path, data_shape=(3, 8, 12))
    assert codes(model) == set()
    assert_same(model, lambda x: net(x * 2))


@pytest.mark.parametrize("order", ["chw", "hwc"])
def test_a_trained_flat_input_is_never_fed_in_the_wrong_order(export, assert_same, order):
    def flat(x):
        return (x.permute(0, 2, 3, 1) if order == "hwc" else x).flatten(1)

    # Each class's weights are a smooth picture, as training leaves them.
    pictures = nn.functional.interpolate(torch.randn(5, 3, 6, 6), (16, 24), mode="bilinear")
    module = nn.Linear(3 * 16 * 24, 5)
    module.weight.data = flat(pictures + 0.5 * torch.randn_like(pictures)) / 30
    path, given = export(module, torch.rand(1, 1152), free=[0]), {"data_shape": (3, 16, 24)}
    if order == "hwc":
        with pytest.raises(InputError, match=r"suggest hwc\. Give --flat-order"):
            load(path, **given)
        given["flat_order"] = order
    model = load(path, **given)
    assert codes(model) == set()
    assert_same(model, lambda x: module(flat(x)), torch.rand(3, 3, 16, 24))


def test_an_untrained_flat_input_goes_channel_by_channel(export, assert_same):
    path = export(module := Dense(48, (-1, 5)), torch.rand(1, 48), free=[0])
    model = load(path)
    assert codes(model) == {"flat-input-order"}
    assert_same(model, module, torch.rand(3, *COLOUR))
    with pytest.raises(InputError, match="--flat-order is for a flat colour input"):
        load(path, data_shape=(1, 6, 8), flat_order="hwc")
