from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparring
from benchmarks import quantisers
from benchmarks.quantisers import FORMS
from sparring.core.errors import InputError
from sparring.loading import load_model

pytestmark = pytest.mark.filterwarnings("ignore")
EPS = 0.008


class Branching(nn.Module):
    """Has most of the operators that quantisers rewrite."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.inner = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=4), nn.ReLU6())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.side = nn.Sequential(nn.Conv2d(8, 4, 1), nn.LeakyReLU(0.2), nn.AvgPool2d(2))
        self.rows, self.head = nn.Linear(16, 12, bias=False), nn.Linear(12 * 12, 5)

    def forward(self, x):
        x = self.stem(x)
        x = F.relu(x + self.inner(x) * self.gate(x))
        x = torch.cat([F.max_pool2d(F.pad(x, (1, 0, 1, 0)), 2), self.side(x)], 1)
        return self.head(self.rows(x.flatten(2)).flatten(1))


def unusual():
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.ELU(), nn.BatchNorm2d(4), nn.Hardswish()),
        *(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.Flatten(2)),
        *(nn.Conv1d(4, 4, 3, 2), nn.Tanh(), nn.LayerNorm(7), nn.Dropout()),
        *(nn.Flatten(), nn.Linear(28, 5)),
    )


def slopes(model, x):
    x = x.clone().requires_grad_()
    scores = model(x)
    return torch.autograd.grad((scores[:, 1] - scores[:, 0]).sum(), x)[0].flatten()


TWINS = {
    **{name: (Branching, form) for name, form in FORMS.items()},
    "torch.ao, eager": (unusual, quantisers.eager),
    "QDQ by channel": (Branching, partial(FORMS["ONNX, QDQ"], per_channel=True)),
    "QOperator by channel": (Branching, partial(quantisers.qoperator, per_channel=True)),
    "dynamic by channel": (Branching, partial(FORMS["ONNX, dynamic"], per_channel=True)),
    "frozen": (unusual, partial(quantisers.torchscript, quantisers.eager, frozen=True)),
    "dynamic script": (Branching, partial(quantisers.torchscript, quantisers.dynamic)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * ("torchao" in n)) for n in TWINS]
)
def test_gradients_are_the_float_networks_and_answers_the_models_own(name, tmp_path):
    make, quantise = TWINS[name]
    network, x = make().eval(), torch.rand(16, 3, 8, 8)
    int8 = quantise(network, x, tmp_path)
    model = load_model(int8, size=(8, 8), channels=3)
    assert [code for code, _ in model.notes] == ["quantised-model"], model.notes
    assert F.cosine_similarity(slopes(model, x), slopes(network, x), 0) > 0.9
    assert (model(x) - network(x)).norm() < 0.15 * network(x).norm()

    # An image's answer is the one that it gets alone, whatever is beside it.
    own = model.judge(torch.cat([x, 9 * x]))[:16]
    if name.endswith("PT2E"):
        int8 = torch.export.load(int8).module()
    elif not isinstance(int8, nn.Module) and int8.suffix == ".pt":
        int8 = torch.jit.load(int8)
    if isinstance(int8, nn.Module):
        alone = torch.cat([int8(image[None]) for image in x])
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession(int8)
        alone = torch.tensor(
            np.concatenate([session.run(None, {"x": i[None]})[0] for i in x.numpy()])
        )
    torch.testing.assert_close(own, alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["ONNX, QOperator", "ONNX, dynamic", "torch.ao, FX"])
@pytest.mark.parametrize("ending", [nn.Identity(), nn.Softmax(1)], ids=["logits", "softmax"])
def test_an_audit_is_full_and_breaks_what_the_float_examples_do(name, ending, linear, tmp_path):
    known = linear(10)
    x, network = known.x, nn.Sequential(*known, ending)
    model = load_model(FORMS[name](network, torch.rand(200, 3, 6, 6), tmp_path), size=(6, 6))
    report = sparring.audit(model, (x, known.y), EPS, effort="quick")
    assert {each.code for each in report.warnings} == {"quantised-model"}

    status, distance = np.array([row.status for row in report.rows]), known.distance("linf").numpy()
    assert set(status[distance > 1.5 * EPS]) == {"robust"}
    weight = known[1].weight
    best = x + EPS * (weight[known.distances("linf").argmin(1)] - weight[known.y]).sign().view_as(x)
    replayed = (model.judge(best).argmax(1) != known.y).numpy()
    assert replayed.any()
    assert set(status[replayed]) <= {"broken", "misclassified"}


def test_a_tie_goes_to_the_first_class_as_it_does_in_use(tmp_path):
    """Both scores saturate on bright images, though class 1 leads in floats."""
    network = nn.Sequential(nn.Flatten(), nn.Linear(4, 2)).requires_grad_(False)
    network[1].weight[0], network[1].weight[1] = 0.9, 1.0
    network[1].bias[:] = torch.tensor([0.02, 0])
    calibration = torch.cat([torch.full((1, 1, 2, 2), 0.5), torch.eye(4).view(4, 1, 2, 2)])
    int8 = quantisers.qoperator(network, calibration, tmp_path)
    x = torch.tensor([0.3, 0.52, 0.7]).view(3, 1, 1, 1).expand(3, 1, 2, 2)
    report = sparring.audit(int8, (x, torch.ones(3).long()), 0.1, effort="quick")
    assert [row.status for row in report.rows] == ["robust", "broken", "misclassified"]


def test_nothing_is_proved_or_trained_on_the_twin_and_each_image_has_a_smallest_change(
    linear, tmp_path
):
    known = linear(3)
    int8, data = (
        quantisers.eager(nn.Sequential(*known), torch.rand(99, 3, 6, 6), None),
        (known.x, known.y),
    )
    report = sparring.audit(int8, data, 1e-4, effort="quick", certify=True, minimal=True, limit=6)
    assert "quantised" in next(each.message for each in report.warnings if each.code == "no-proofs")
    assert {row.status for row in report.rows} <= {"robust", "broken", "misclassified"}
    for row in (row for row in report.rows if row.status == "robust"):
        assert row.smallest == pytest.approx(float(known.distance("linf")[row.index]), abs=0.01)
    with pytest.raises(InputError, match="is quantised"):
        sparring.train(int8, data, recipe="natural", steps=1)
    with pytest.raises(InputError, match="not exported"):
        sparring.export(int8, tmp_path / "int8.onnx", size=6)


@pytest.mark.slow
@pytest.mark.blank_charts
def test_compare_pairs_the_float_model_with_its_int8_file(command, linear, tmp_path):
    known = linear(10)
    np.savez(tmp_path / "data.npz", x=known.x.numpy(), y=known.y.numpy())
    quantisers.qoperator(nn.Sequential(*known), known.x, tmp_path)
    for name in ("float", "QOperator"):
        flags = ("--eps", EPS, "--effort", "quick", "--out", name, "--no-images")
        assert command("audit", f"{name}.onnx", "data.npz", *flags).status == 0
    compared = command("compare", "float", "QOperator")
    assert compared.status == 0
    assert "QOperator" in compared.out
