"""With a batch size, as on a GPU, rows share calls and the device is seldom read."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import sparring
from benchmarks.calls import counted
from benchmarks.forms import Wrapped
from sparring.attacks.driver import AttackRun
from sparring.search.tuning import tuned_copy


def verdicts(report):
    return [(row.status, row.attack, row.fooled_as) for row in report.rows]


def test_calls_are_shared_reads_are_few_and_the_verdicts_are_the_same(linear):
    model = linear(count=250)
    data, eps = (model.x, model.y), float(model.distance("linf").median()) * 1.001
    plain, plain_calls, plain_reads = counted(model, data, eps=eps)
    report, calls, reads = counted(model, data, eps=eps, batch_size=64)
    assert verdicts(report) == verdicts(plain)
    assert report.results[0].robust == (model.distance("linf") > eps).sum()
    assert report.cost.forward == sum(calls)
    assert len(set(calls)) <= 8 < len(set(plain_calls))
    assert reads / len(calls) < 0.75 < plain_reads / len(plain_calls)


def test_a_broken_gradient_that_is_noticed_late_is_mended(linear):
    model = linear(count=12)
    x = model.x.clone()
    x[:, 0, 0] = 0  # where a root has no slope
    network = Wrapped(model, before=lambda x: x.sqrt().square())
    plain, late = (
        sparring.audit(network, (x, model(x).argmax(1)), 0.01, effort="quick", batch_size=size)
        for size in (None, 8)
    )
    assert verdicts(late) == verdicts(plain)
    assert [each.code for each in late.warnings] == ["non-finite-gradients"]
    assert sum(each.broken for each in late.attacks) == late.results[0].broken > 0


@pytest.mark.parametrize(("free", "window"), [(2**40, 128), (2**19, 8)])
def test_the_window_follows_the_batch_and_the_memory(free, window, linear, monkeypatch):
    monkeypatch.setattr("sparring.search.auditor.free_memory", lambda device: free)
    monkeypatch.setattr("sparring.search.diagnosis._fitting_batch", lambda values, device: 4)
    model, windows = linear(count=256), set()

    def progress(title, done, total):
        windows.add(done)

    options = {"effort": "quick", "batch_size": 32, "progress": progress}
    sparring.audit(model, (model.x, model.y), 0, **options)
    assert min(windows - {0}) == window


def test_on_a_cpu_a_large_job_goes_in_small_parts_to_the_same_verdicts(linear, monkeypatch):
    model, calls, held = linear(count=12), [], []
    network = Wrapped(model, before=lambda x: calls.append(len(x)) or x)
    eps, begin = float(model.distance("linf").median()) * 1.001, AttackRun.begin

    def watched(attack, state, stop_early):
        held.append(len(state))
        return begin(attack, state, stop_early)

    for module in ("auditor", "diagnosis"):
        monkeypatch.setattr(f"sparring.search.{module}.CPU_SHARE", 1)
    monkeypatch.setattr(AttackRun, "begin", watched)
    report = sparring.audit(network, (model.x, model.y), eps, effort="quick", device="cpu")
    assert report.results[0].robust == (model.distance("linf") > eps).sum()
    assert max(held[-20:]) == max(calls[-20:]) == 1


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel, self.norm = nn.Parameter(torch.randn(4, 1, 3, 3)), nn.BatchNorm2d(4)
        self.norm.running_mean.normal_(), self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        return self.norm(nn.functional.conv2d(x, self.kernel)).relu().mean((2, 3))


def test_batchnorm_is_folded_into_a_convolution_that_is_no_module():
    model, x = sparring.load_model(Functional().eval(), size=8), torch.rand(3, 1, 8, 8)
    private = tuned_copy(model, lambda each: each(x[:1]))
    assert not isinstance(private.network.norm, nn.BatchNorm2d)
    torch.testing.assert_close(private(x), model(x))


def test_an_example_that_waits_for_its_verdict_when_the_time_is_up_is_not_lost(linear, monkeypatch):
    model = linear(count=60)
    distance, data = model.distance("linf"), (model.x, model.y)
    eps, calls = float(distance.median()) * 1.001, []
    network = Wrapped(model, before=lambda x: calls.append(len(x)) or x)
    sparring.audit(network, data, eps, effort="quick", batch_size=16)
    for limit in range(len(calls) // 3, 2 * len(calls) // 3, 3):
        calls.clear()
        clock = SimpleNamespace(monotonic=lambda limit=limit: math.inf * (len(calls) > limit or -1))
        monkeypatch.setattr("sparring.attacks.stream.time", clock)
        report = sparring.audit(network, data, eps, effort="quick", batch_size=16, time_limit=1e4)
        assert all(distance[row.index] > eps for row in report.rows if row.status == "robust")
