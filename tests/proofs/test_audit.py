"""`--certify` within an audit."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring.core.errors import InputError, RunError
from sparring.proofs.prover import Attempt, Prover
from sparring.search import proving
from sparring.tasks.classification import ClassGoal
from sparring.threats import Ball

pytestmark = pytest.mark.blank_charts


def having(report, status, eps=None):
    return {row.index for row in report.rows if row.status == status and eps in (None, row.eps)}


def codes(report):
    return [warning.code for warning in report.warnings]


def tried(report, stage):
    return sum(each.tried for each in report.attacks if each.name == stage)


@pytest.mark.usefixtures("all_attacked")
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_linear_model_is_decided_exactly_at_each_eps(linear, norm):
    net = linear()
    distance = net.distance(norm)
    ordered = distance.sort().values
    widest = ordered[:30].diff().topk(3).indices.sort().values  # gaps that no rounding bridges
    eps = [0, *((ordered[widest] + ordered[widest + 1]) / 2).tolist()]
    report = sparring.audit(net, (net.x, net.y), eps, norm=norm, certify=True)
    assert [result.certified for result in report.results] == [40, *(39 - widest).tolist()]
    for size in eps:
        assert having(report, "certified", size) == set((distance > size).nonzero()[:, 0].tolist())
    assert not having(report, "robust")


@pytest.mark.usefixtures("all_attacked")
def test_a_targeted_proof_is_about_the_target_alone(linear):
    net = linear()
    report = sparring.audit(net, (net.x, net.y), 0.01, target=3, certify=True)
    safe = (net.distances("linf")[:, 3] > 0.01) & (net.y != 3)
    assert having(report, "certified") == set(safe.nonzero()[:, 0].tolist())
    assert (safe & (net.distance("linf") < 0.01)).any()


@pytest.mark.usefixtures("all_attacked")
@pytest.mark.parametrize(("norm", "eps"), [("linf", [0.01, 0.04]), ("l2", [0.03, 0.1])])
def test_proofs_change_no_verdict_of_the_attack(random_model, norm, eps):
    model, x = random_model("toned"), torch.rand(8, 2, 8, 8)
    data = x, model(x).argmax(1)
    plain, proved = (
        sparring.audit(model, data, eps, norm=norm, effort="quick", certify=each)
        for each in (False, True)
    )
    for before, after in zip(plain.results, proved.results, strict=True):
        assert before.certified is None
        assert 0 < after.certified <= after.robust == before.robust
    assert having(proved, "broken") == having(plain, "broken") != set()
    assert having(proved, "certified", eps[1]) <= having(proved, "certified", eps[0])


def test_proved_images_and_rivals_leave_the_rounds(linear, monkeypatch):
    net, raced, attack = linear(count=200), set(), proving.AimSearch._drive

    def overheard(search, name, stepper, oracle, state):
        if state.goal.aim is not None:
            raced.update(zip(state.x[:, 0, 0, 0].tolist(), state.goal.aim.tolist(), strict=True))
        return attack(search, name, stepper, oracle, state)

    eps, data = float(net.distance("linf").median()) * 1.001, (net.x, net.y)
    report = sparring.audit(net, data, eps, certify=True)
    spot_checked = tried(report, "opening") - len(having(report, "broken"))
    assert 0 < spot_checked < len(having(report, "certified")) / 4

    # With the nearest rival of each image left unproved, no other is raced.
    by_intervals = Prover.by_intervals

    def but_for_the_nearest(prover, x, goal, ball):
        leads = by_intervals(prover, x, goal, ball)
        nearest = leads.scatter(1, goal.label[:, None], torch.inf).argmin(1, keepdim=True)
        return leads.scatter(1, nearest, -1.0)

    monkeypatch.setattr(Prover, "by_intervals", but_for_the_nearest)
    monkeypatch.setattr(Attempt, "improved", lambda attempt, method, leads, *_: leads)
    monkeypatch.setattr(proving, "SPOT_CHECKS", 0)
    monkeypatch.setattr(proving.AimSearch, "_drive", overheard)
    report = sparring.audit(net, data, eps, certify=True)
    assert len(raced) == len(dict(raced)) > 20
    assert not having(report, "certified")


def test_a_proved_image_that_breaks_stops_the_run(linear, monkeypatch):
    net = linear(count=100)
    monkeypatch.setattr(Prover, "by_intervals", lambda _, x, *rest: torch.ones(len(x), 10).double())
    with pytest.raises(RunError, match="a bug in Sparring"):
        sparring.audit(net, (net.x, net.y), 0.2, certify=True)


def test_an_unsupported_operation_is_named_and_the_audit_goes_on(linear):
    net = linear()
    model, data = nn.Sequential(nn.GELU(), net), (net.x, net.y)
    plain, report = (sparring.audit(model, data, 0.01, certify=each) for each in (False, True))
    assert (report.results, report.rows) == (plain.results, plain.rows)
    (warning,) = (each for each in report.warnings if each.code == "no-proofs")
    assert "'gelu'" in warning.message


def test_nothing_is_proved_where_the_trace_is_not_the_model(linear, applying):
    net = linear()
    # It is traced with two images.
    model = nn.Sequential(net, applying(lambda scores: scores * (1 if len(scores) < 3 else 1.01)))
    report = sparring.audit(model, (net.x, net.y), 1e-4, certify=True)
    assert "trace-differs" in codes(report)
    assert report.results[0].certified == 0 < report.results[0].robust


def test_proofs_that_time_cut_short_are_resumed(random_model, tmp_path, monkeypatch):
    model, x = random_model("strided"), torch.rand(8, 2, 8, 8)
    given = (model, (x, model(x).argmax(1)), 0.02)
    whole, finish = sparring.audit(*given, certify=True), proving.Proofs.finish

    def too_late(proofs, *arguments):
        proofs._stage_log.meter.deadline = 0
        finish(proofs, *arguments)

    with monkeypatch.context() as patched:
        patched.setattr(proving.Proofs, "finish", too_late)
        patched.setattr(proving.Proofs, "relieve", lambda *_, **__: None)
        short = sparring.audit(*given, certify=True, out=tmp_path)
    assert codes(short) == ["proofs-cut-short"]
    assert short.results[0].certified < whole.results[0].certified
    resumed = sparring.audit(*given, certify=True, out=tmp_path, resume=True)
    assert (resumed.results[0].certified, codes(resumed)) == (whole.results[0].certified, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [({"eps": 1, "norm": "l1"}, "linf or l2"), ({"minimal": True}, "such as --eps")],
)
def test_what_cannot_be_certified_is_refused_before_the_model_is_opened(options, words):
    with pytest.raises(InputError, match=words):
        sparring.audit("absent.onnx", "absent", certify=True, **options)


def test_clients_proofs_add_up_to_a_central_audit(linear, tmp_path):
    net, eps = linear(), [0.001, 0.004]
    central = sparring.audit(net, (net.x, net.y), eps, certify=True)
    options = {"clients": ["a"] * 15 + ["b"] * 25, "workers": 1, "certify": True}
    report = sparring.federate_audit(net, (net.x, net.y), eps, out=tmp_path, **options)
    assert report.pooled.results == central.results
    own = [sum(index < 15 for index in having(central, "certified", size)) for size in eps]
    assert report.clients[0].certified == own
    assert own[0] > own[1] > 0
    lines = csv.DictReader((tmp_path / "clients.csv").read_text().splitlines())
    assert [int(line["certified"]) for line in lines if line["id"] == "a"] == own
    assert "Undecided" in (tmp_path / "report.html").read_text()

    report = sparring.federate_audit(nn.Sequential(nn.GELU(), net), (net.x, net.y), eps, **options)
    assert "no-proofs" in codes(report)
    assert [client.certified for client in report.clients] == [None, None]


def _wk17a(public_data, command, *flags):
    folder = public_data / "classifiers"
    words = ("audit", folder / "wk17a.onnx", folder / "mnist500.npz", "--eps", 0.1, "--certify")
    assert command(*words, "--out", "run", *flags).status == 0
    exact = list(csv.DictReader((folder / "wk17a_exact.csv").read_text().splitlines()))
    rows = list(csv.DictReader(Path("run/samples.csv").read_text().splitlines()))
    proved = [int(row["index"]) for row in rows if row["status"] == "certified"]
    assert {exact[index]["answer"] for index in proved} == {"robust"}
    return json.loads(Path("run/report.json").read_text())["results"][0]


@pytest.mark.usefixtures("all_attacked")
def test_an_onnx_file_is_proved(public_data, command):
    assert _wk17a(public_data, command, "--limit", 10)["certified"] >= 9


@pytest.mark.slow
@pytest.mark.usefixtures("all_attacked")
def test_wk17a_is_proved_nearly_exactly(public_data, command):
    assert _wk17a(public_data, command)["certified"] >= 473


@pytest.mark.slow
def test_no_method_proves_an_image_of_wk17a_that_is_attackable(public_data):
    """In an audit the attack gets to these first, which would hide a false proof."""
    folder = public_data / "classifiers"
    exact = list(csv.DictReader((folder / "wk17a_exact.csv").read_text().splitlines()))
    data = np.load(folder / "mnist500.npz")
    prover = Prover(sparring.load_model(folder / "wk17a.onnx", device="cpu"))
    x, y = torch.from_numpy(data["x"]) / 255, torch.from_numpy(data["y"]).long()
    attackable = [index for index, line in enumerate(exact) if line["answer"] != "robust"]
    assert len(attackable) == 24
    for index in attackable:
        attempt = prover.attempt(x[index], ClassGoal(y[index, None]), Ball("linf", 0.1), 0.0)
        leads = torch.full((10,), -torch.inf).double()
        rivals = torch.tensor([each for each in range(10) if each != y[index]])
        for method in ("linear bounds", "tuned bounds", "branching"):
            leads = attempt.improved(method, leads, rivals, 3e8)
        assert -torch.inf < leads[rivals].min() <= 0
