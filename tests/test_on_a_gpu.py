"""Whole jobs with known answers, on a GPU if there is one. `make gpu-check` runs them first."""

import pytest
import torch

import sparring
from sparring.search import half_precision

pytestmark = [pytest.mark.gpu, pytest.mark.blank_charts]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_an_audit_is_exact(norm, linear):
    model = linear(count=30)
    distances, data = model.distance(norm).sort(), (model.x, model.y)
    eps = float(distances.values[14:16].mean())
    report = sparring.audit(model.to(DEVICE), data, eps, norm=norm, batch_size=16, device=DEVICE)
    assert {row.index for row in report.rows if row.status == "robust"} == set(
        distances.indices[15:].tolist()
    )
    assert report.settings.device.startswith(DEVICE)


def test_rough_rounds_in_bfloat16_change_no_verdict(linear, monkeypatch):
    model, types = linear(count=30), set()
    # The same function, by way of a hidden layer: relu(z) - relu(-z).
    signs = torch.cat([torch.eye(10), -torch.eye(10)])
    first, last = torch.nn.Linear(108, 20), torch.nn.Linear(20, 10, bias=False)
    first.weight.data, first.bias.data = signs @ model[1].weight, signs @ model[1].bias
    last.weight.data = signs.T.contiguous()
    last.register_forward_hook(lambda _, given, output: types.add(output.dtype))
    eps = float(model.distance("linf").sort().values[14:16].mean())
    expected = (model.distance("linf") > eps).tolist()
    monkeypatch.setattr(half_precision, "pays", lambda device, values: True)
    network = torch.nn.Sequential(model[0], first, torch.nn.ReLU(), last).to(DEVICE)
    report = sparring.audit(network, (model.x, model.y), eps, device=DEVICE)
    assert [row.status == "robust" for row in report.rows] == expected
    assert (types, report.warnings) == ({torch.float32, torch.bfloat16}, [])


def test_a_training_learns_and_resumes_to_the_same_weights(tmp_path):
    def train(out, **more):
        options = {"steps": 40, "batch_size": 32, "attack_steps": 1, "checkpoint_every": 10}
        sizes = {"limit": 500, "test_limit": 20, "device": DEVICE}
        return sparring.train(
            "cnn-small", "fashion-mnist", 0.02, out=out, **options, **sizes, **more
        )

    def interrupt(title, done, total):
        if total == 40 and done > 25:
            raise KeyboardInterrupt

    whole = train(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "parts", progress=interrupt)
    resumed = train(tmp_path / "parts", resume=True)
    assert 20 <= resumed.resumed_from_step < 40
    assert resumed.audit.model.sha256 == whole.audit.model.sha256
    assert whole.audit.clean >= 7  # of 20, where guessing gets 2
