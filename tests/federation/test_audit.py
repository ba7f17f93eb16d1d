import csv
import json
import multiprocessing
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sparring
from sparring import InputError
from sparring.core.errors import RunError
from sparring.core.payloads import Payload
from sparring.federation.ranking import clearly_worst, spread_of
from sparring.federation.record import ClientResult
from sparring.federation.site.answering import Site

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


def brightness(model, x, y):
    return {"brightness": x.mean((1, 2, 3))}


@pytest.mark.parametrize("workers", [1, 2])
def test_the_sums_are_those_of_a_central_audit(workers, world, judge):
    eps, (x, y) = [0.03, 0.08], world.data
    central = sparring.audit(judge, world.data, eps)
    options = {"clients": world.clients, "workers": workers, "batch_size": 7, "metrics": brightness}
    report = sparring.federate_audit(judge, world.data, eps, **options)
    for field in ("samples", "clean", "results", "classes"):
        assert getattr(report.pooled, field) == getattr(central, field)
    assert 0 < central.results[1].robust < central.results[0].robust
    for client in report.clients:
        rows = [row for row in central.rows if world.clients[row.index] == client.id]
        assert client.robust_by_eps == [
            sum(r.status == "robust" for r in rows[k::2]) for k in (0, 1)
        ]
    assert report.loss == pytest.approx(F.cross_entropy(judge(x), y).item())
    assert report.metrics == {"brightness": pytest.approx(float(x.mean()))}
    assert not multiprocessing.active_children()


def test_wk17a_on_real_writers(public_data):
    model, (data,) = public_data / "classifiers/wk17a.onnx", (public_data / "writers").glob("*.npz")
    central = sparring.audit(model, data, 0.1, limit=300)
    pooled = sparring.federate_audit(model, data, 0.1, limit=300, workers=2).pooled
    assert (pooled.clean, pooled.results[0].robust) == (central.clean, central.results[0].robust)


def test_an_image_with_nothing_to_score_moves_no_verdict_to_another_client(world, judge):
    x = world.data[0][:12]
    y = judge(x).detach() + 9 * (torch.arange(12) >= 6)[:, None]  # all of b's are missed
    y[:2] = torch.nan
    options = {"task": "regress", "tolerance": 1, "workers": 1, "metrics": brightness}
    report = sparring.federate_audit(judge, (x, y), clients=[*"aaaaaabbbbbb"], **options)
    assert [(each.samples, each.clean) for each in report.clients] == [(4, 4), (6, 0)]
    assert report.clients[0].metrics == {"brightness": pytest.approx(float(x[2:6].mean()))}


def test_only_sums_leave_a_client(world, judge, monkeypatch):
    sizes, answer = [], Site.answer

    def overheard(*arguments):
        replies = answer(*arguments)
        assert not any(reply.tensors for reply in replies)
        sizes.extend(len(reply.to_bytes()) for reply in replies)
        return replies

    monkeypatch.setattr(Site, "answer", overheard)
    for times in (1, 10):
        data = tuple(each.repeat_interleave(times, 0) for each in world.data)
        assert not sparring.federate_audit(judge, data, 0.05, clients="iid:1").failed
    assert sizes[1] < 1.1 * sizes[0]


FAULTS = {
    "died": lambda: os._exit(1),
    "within 3 s": lambda: time.sleep(60),
    "ZeroDivisionError": lambda: 1 / 0,
    "malformed": lambda: [Payload({"counts": {"samples": -1}})],
    "contradict": lambda: [
        Payload({"counts": {"samples": 1, "clean": 2}, "sums": {}, "sha256": ""})
    ],
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_faulty_client_is_named_and_the_rest_go_on(reason, world, judge, monkeypatch):
    def faulty(site, request, clients, answer=Site.answer):
        return FAULTS[reason]() if "b" in clients else answer(site, request, clients)

    monkeypatch.setattr(Site, "answer", faulty)
    timeout = None if reason in ("died", "ZeroDivisionError") else 3  # with none, clients share
    options = {"clients": world.clients, "workers": 2, "timeout": timeout}
    report = sparring.federate_audit(judge, world.data, **options)
    ((failure,), others) = report.failed, [each.id for each in report.clients]
    assert (failure.id, others, report.pooled.samples) == ("b", ["a", "c"], 58)
    assert reason in failure.reason
    assert "1 client that failed" in report.headline()
    assert not multiprocessing.active_children()


def test_below_quorum_it_fails_and_resumes_with_those_that_are_left(
    world, judge, monkeypatch, tmp_path
):
    asked, down = [], ["b"]

    def flaky(site, request, clients, answer=Site.answer):
        asked.extend(clients)
        assert not set(down) & set(clients)
        return answer(site, request, clients)

    whole = sparring.federate_audit(judge, world.data, 0.05, clients=world.clients)
    monkeypatch.setattr(Site, "answer", flaky)
    options = {"clients": world.clients, "workers": 1, "quorum": 1, "out": tmp_path, "resume": True}
    with pytest.raises(RunError, match=r"Only 2 of 3 clients answered.*'b': AssertionError"):
        sparring.federate_audit(judge, world.data, 0.05, **options)
    asked.clear(), down.clear()
    # Clients that were asked singly had batches of other sizes, which a CPU may round otherwise.
    expected = [each.model_dump() | {"loss": pytest.approx(each.loss)} for each in whole.clients]
    for _ in range(2):
        resumed = sparring.federate_audit(judge, world.data, 0.05, **options)
        assert [each.model_dump() for each in resumed.clients] == expected
    assert asked == ["b"]
    with pytest.raises(InputError, match="other settings"):
        sparring.federate_audit(judge, world.data, 0.06, **options)


def test_a_metric_that_is_a_mean_is_refused(world, judge):
    with pytest.raises(InputError, match="a value for each image"):
        sparring.federate_audit(
            judge, world.data, clients="iid:2", metrics=lambda m, x, y: {"m": x.mean()}
        )


def client(name, held, samples):
    return ClientResult.model_construct(id=name, samples=samples, clean=held, robust=held)


def test_chance_rarely_makes_a_worst_client_and_evidence_does():
    draws, named, spreads = np.random.default_rng(0), 0, []
    for _ in range(40):
        sizes = draws.integers(8, 60, 100)
        alike = [client(str(n), draws.binomial(size, 0.85), size) for n, size in enumerate(sizes)]
        named, spreads = named + bool(clearly_worst(alike)), [*spreads, spread_of(alike)]
    assert named <= 3
    assert np.mean(spreads) < 0.02
    assert clearly_worst([*alike, client("small", 4, 8), client("large", 130, 200)]) == ["large"]
    apart = [client(str(n), draws.binomial(50, 0.6 + 0.2 * (n % 2)), 50) for n in range(300)]
    assert spread_of(apart) == pytest.approx(0.1, abs=0.01)


def test_the_command_writes_counts_and_keeps_names_as_text(world, command, judge, tmp_path):
    names = {"a": "=1+1", "b": "<b>[red]", "c": "c\x1b"}
    np.savez("data.npz", x=world.data[0], y=world.data[1], client=[names[c] for c in world.clients])
    torch.export.save(torch.export.export(judge, (world.data[0],)), "model.pt2")
    Path("own.toml").write_text(
        "[federate]\nworkers = 1\n[federate.audit]\neps = 0.05\n[audit]\nx = 1"
    )
    words = ("federate", "audit", "model.pt2", "data.npz", "--config", "own.toml")
    result = command(*words, "--json", "--out", "run", "--fail-under", 1)
    report = json.loads(result.out)
    assert (result.status, report["kind"], report["failed"]) == (1, "federate-audit", [])
    assert (
        sum(each["robust"] for each in report["clients"])
        == report["pooled"]["results"][0]["robust"]
    )
    assert sorted(path.name for path in Path("run").glob("[!.]*")) == [
        *("clients.csv", "junit.xml", "report.html", "report.json", "summary.md"),
    ]
    assert "'=1+1" in [
        row["id"] for row in csv.DictReader(Path("run/clients.csv").read_text().splitlines())
    ]
    assert "<b>[red]" not in Path("run/report.html").read_text()
    assert sparring.load_report("run").to_json() == result.out
    assert "\x1b" not in command(*words).out


def test_a_stored_run_of_format_1_opens_and_a_forged_one_does_not(tmp_path):
    stored = Path(__file__).parents[1] / "report" / "format-1" / "federate"
    report = sparring.load_report(stored)
    assert [each.name for each in report.strategies] == ["all", "adversarial"]
    assert (report.save(tmp_path / "copy") / "clients.csv").read_text() == (
        stored / "clients.csv"
    ).read_text()
    shutil.copytree(stored, tmp_path / "forged")
    content = json.loads((stored / "report.json").read_text())
    content["clients"].pop()
    (tmp_path / "forged/report.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="do not add up"):
        sparring.load_report(tmp_path / "forged")
