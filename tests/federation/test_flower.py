"""The three commands over Flower, against the simulator."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import sparring
from sparring.core.errors import RunError
from sparring.core.payloads import Payload
from sparring.federation.flower.app import carry_out
from sparring.federation.flower.site import answer
from sparring.federation.flower.transport import Sites
from sparring.federation.site.personal_layers import PersonalLayers
from tests.federation.flower_network import Network

OWN_CODE = """
import os, signal, time
import torch
from sparring.training import Recipe

IS_SOUTH = os.environ.get("SITE") == "south"

def quiet(model, x, y):
    off = [os.environ.get(f"FLWR_{name}") for name in
           ("TELEMETRY_ENABLED", "DISABLE_UPDATE_CHECK", "DISABLE_RUNTIME_DEPENDENCY_INSTALLATION")]
    return {"quiet": torch.full(y.shape, float(off == ["0", "1", "1"]))}

def spoiling(faults):
    def recipe(model):
        def phase(step):
            fault = faults[step.done > 0.5] if IS_SOUTH and step.done != 0.5 else None
            if fault == "slow":
                time.sleep(31)
                os.kill(int(os.environ["NODE"]), signal.SIGKILL)  # and then its SuperNode dies
                os._exit(1)
            loss = torch.nn.functional.cross_entropy(model(step.x), step.y)
            return {"net": loss * (torch.nan if fault == "nan" else 1)}
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        return Recipe(networks={"net": model}, optimisers=optimiser, phases=[phase])
    return recipe

late_nan, nan_then_slow = spoiling([None, "nan"]), spoiling(["nan", "slow"])
"""
CODE = "own.py:quiet,own.py:late_nan,own.py:nan_then_slow"


@pytest.fixture(scope="module")
def flower(tmp_path_factory, clothes):
    network = Network(folder := tmp_path_factory.mktemp("flower"))
    (folder / "own.py").write_text(OWN_CODE)
    (folder / "sites").mkdir()
    try:
        network.open()
        for name, rows in (("north", slice(60)), ("south", slice(60, 100))):
            np.savez(folder / f"sites/{name}.npz", x=clothes[0][rows], y=clothes[1][rows])
            network.add_node(name, f'data="sites/{name}.npz" code="{CODE}" keep="kept"')
        yield network
    finally:
        network.close()


@pytest.fixture
def over_flower(flower, command, tmp_path, monkeypatch):
    monkeypatch.chdir(flower.folder)

    def run(task, model, *words):
        app, out = tmp_path / "app", tmp_path / "real"
        written = command("federate", task, model, "sites:2", *words, "--app", app, "--out", out)
        assert written.status == 0, written.err
        return out, flower.flwr("run", app, "link", *["--stream"] * (task == "train"))

    return run


@pytest.fixture
def both(over_flower, flower, command, tmp_path):
    def run(task, model, *words):
        out, log = over_flower(task, model, *words)
        assert (out / "report.json").exists(), log
        simulation = command("federate", task, model, "sites", *words, "--out", tmp_path / "sim")
        assert flower.status == simulation.status == int("--fail-under" in words), log
        real, simulated = map(sparring.load_report, (out, tmp_path / "sim"))
        assert (real.settings.transport, real.failed) == ("flower", [])
        assert [each.id for each in real.clients] == ["north", "south"]
        assert counts(real.clients) == counts(simulated.clients)
        assert (real.pooled.results, real.pooled.data.sha256) == (
            simulated.pooled.results,
            simulated.pooled.data.sha256,
        )
        assert real.loss == pytest.approx(simulated.loss, rel=1e-4)
        return real, simulated

    return run


def counts(clients):
    return [each.model_dump(exclude={"loss", "metrics"}) for each in clients]


@pytest.mark.slow
def test_audit_and_nodes_with_a_wrong_key_or_clock_are_turned_away(both, flower, saved_model):
    flower.add_node("stranger", 'data="sites/north.npz"', registered=False)
    flower.add_node("early", 'data="sites/north.npz"', clock=30)
    words = ("--eps", 0.1, "--metrics", "own.py:quiet", "--fail-under", 1)
    real, _ = both("audit", saved_model, *words)
    assert 0 < real.pooled.results[0].robust < real.pooled.clean
    assert real.metrics == {"quiet": 1}
    assert "--app" in real.command
    assert flower.processes["stranger"].wait(60) != 0
    assert "clock" not in flower.log("stranger")
    assert flower.processes["early"].wait(60) == 2
    assert re.search(r"clock is about \d\d s ahead of the SuperLink's", flower.log("early"))
    assert re.search(r"its-clock-is-about-\d\d-s-ahead", flower.log("link"))


@pytest.mark.slow
def test_train(both, flower, tmp_path):
    both("train", "cnn-small", "--eps", 0.05, "--rounds", 2, "--personal", "9.bias")
    assert_close(*(load_file(tmp_path / run / "model.safetensors") for run in ("real", "sim")))
    assert (flower.folder / "kept/north/round-2.safetensors").exists()
    assert not (tmp_path / "real/personal").exists()


@pytest.mark.slow
def test_personalize(both, saved_model):
    real, simulated = both(
        "personalize", saved_model, "--eps", 0.1, "--epochs", 1, "--effort", "quick"
    )
    for one, other in zip(real.strategies, simulated.strategies, strict=True):
        assert counts(one.clients) == counts(other.clients)


@pytest.mark.slow
def test_secure_aggregation_gives_the_mean_of_three_sites(clothes, command, tmp_path):
    three = tmp_path / "three"
    network = Network(folder := tmp_path / "flower")
    folder.mkdir(), three.mkdir()
    words = ("--recipe", "natural", "--rounds", 1, "--batch-size", 4)
    try:
        network.open()
        for number, name in enumerate("abc"):
            x, y = (each[30 * number :][:30] for each in clothes)
            np.savez(three / f"{name}.npz", x=x, y=y)
            network.add_node(name, f'data="{three / name}.npz"')
        app = ("--secure-aggregation", "--app", "app", "--out", "real")
        assert not command("federate", "train", "cnn-small", "sites:3", *words, *app).status
        log = network.flwr("run", Path("app").absolute(), "link")
    finally:
        network.close()
    assert network.status == 0, log
    assert not command("federate", "train", "cnn-small", three, *words, "--out", "plain").status
    real, plain = (load_file(f"{run}/model.safetensors") for run in ("real", "plain"))
    assert_close(real, plain, rtol=0, atol=1e-5)
    report = sparring.load_report("real")
    assert [(each.clients, each.loss) for each in report.rounds] == [(3, None)]
    assert (report.failed, report.loss) == ([], None)


@pytest.mark.slow
def test_below_quorum_it_keeps_the_last_good_model(over_flower, flower):
    words = ("--recipe", "own.py:late_nan", "--rounds", 2, "--quorum", 1)
    out, log = over_flower("train", "cnn-small", *words)
    assert flower.status == 3
    assert "Only 1 of 2 clients answered in round 2" in log
    assert "'south': Its loss was not finite" in log
    assert not (out / "report.json").exists()
    assert all(weight.isfinite().all() for weight in sparring.load_model(out).parameters())


@pytest.mark.slow
def test_a_nan_a_slow_and_a_killed_site_are_named(over_flower, flower):
    words = ("--recipe", "own.py:nan_then_slow", "--rounds", 2)
    out, log = over_flower("train", "cnn-small", *words, "--timeout", 30)
    assert (out / "report.json").exists(), log
    report = sparring.load_report(out)
    assert [(each.id, each.round) for each in report.failed] == [("south", n) for n in (1, 2, None)]
    assert [each.reason[:17] for each in report.failed[:2]] == [
        "Its loss was not ",
        "It did not answer",
    ]
    assert [each.clients for each in report.rounds] == [1, 1]
    assert [each.id for each in report.clients] == ["north"]
    assert flower.processes["south"].poll() is not None


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"name": "a"}, "Its --node-config, 'data': Field required."),
        ({"name": "a", "data": "Jane Doe.npz"}, "It met InputError. Its own log says more."),
    ],
)
def test_a_sites_error_names_none_of_its_files(config, reason):
    request = Payload({"version": sparring.__version__, "task": "greet", "wanted": {}})
    assert answer(config, request).facts == {"failed": reason}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("sites:2", "--out", "run"), "Add --app"),
        (("sites:2", "--app", "app"), "needs --out"),
        (("data", "--app", "app", "--out", "run"), "sites:N"),
        (("sites:2", "--app", "app", "--out", "run", "--clients", "iid:2"), "for the simulator"),
        (("sites:2", "--app", "app", "--out", "run", "--labels", "y.npy"), "for the simulator"),
        (("sites:2", "--app", "app", "--out", "run", "--rounds", 0), "--rounds is 0"),
    ],
)
def test_a_bad_app_is_not_written(words, message, command):
    assert message in command("federate", "train", "cnn-small", *words, "--eps", 0.1).err
    assert not Path("app").exists()


def test_an_app_is_not_written_for_a_run_that_would_fail(command, saved_model):
    def refusal(task, model, out="run"):
        words = ("sites:2", "--eps", 0.1, "--app", "app", "--out", out)
        return command("federate", task, model, *words).err

    assert "nosuch.onnx" in refusal("audit", "nosuch.onnx")
    assert "--out" in refusal("audit", saved_model, out=saved_model)
    assert not Path("app").exists()


def test_an_app_holds_its_command_and_no_weights(command, saved_model):
    assert not command(
        "federate", "audit", saved_model, "sites:3", "--app", "app", "--out", "run"
    ).status
    job = json.loads(Path("app/job.json").read_text())
    assert (job["format"], job["sites"], job["arguments"]["out"]) == (
        2,
        3,
        str(Path("run").absolute()),
    )
    assert {path.suffix for path in Path("app").iterdir()} == {".json", ".py", ".toml"}


@pytest.mark.slow
def test_the_simulator_needs_no_flower():
    code = "import sys, sparring as s; s.federate_train; assert 'flwr' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_app_and_personal_layers_of_format_1_still_serve(monkeypatch):
    stored, calls = Path(__file__).with_name("format-1"), []
    assert PersonalLayers(stored, "north").read(2)["model.9.bias"].tolist() == [1, 2]

    def checked_only(run):
        calls.append((run.audit_settings.eps, run.options.data.site_count))
        raise KeyboardInterrupt

    monkeypatch.setattr("sparring.commands.run.Run.carry_out", checked_only)
    with pytest.raises(KeyboardInterrupt):
        carry_out(stored / "job.json", grid=None)
    assert calls == [([0.1], 3)]


def test_a_link_that_goes_away_is_a_plain_failure(wire):
    def gone(ids):
        raise ConnectionError("Socket closed")

    wire.pull_messages = gone
    with pytest.raises(RunError, match=r"SuperLink stopped answering.*Socket closed"):
        Sites(wire.to([{"name": "north"}]), 1).greet()
