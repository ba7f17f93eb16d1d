"""`sparring flower run` and `node`: a job's exit status, and a node's clock."""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import sparring
from sparring import InputError
from sparring.core.errors import RunError
from sparring.federation.flower.node import run_node
from sparring.federation.flower.status import follow
from sparring.federation.flower.transport import Sites
from sparring.flower import serve
from sparring.report.judging import judged
from sparring.report.policy import read_policy

STARTED = "Successfully started run 7\n"


def followed(log, *words):
    """With a `flwr` that streams this log, and exits with 0 as Flower's does."""
    code = f"import sys; assert '--stream' in sys.argv; print({log!r}, end='')"
    return follow([sys.executable, "-S", "-c", code, *words], os.environ)


@pytest.fixture
def job(command, tiny_model, world, tmp_path):
    np.savez("north.npz", x=world.data[0][:10], y=world.data[1][:10])

    def write(*words):
        usual = ("--eps", 0.5, "--effort", "quick", "--app", "app", "--out", "run")
        assert command("federate", "audit", tiny_model, "sites:1", *usual, *words).status == 0
        return tmp_path / "app/job.json"

    return write


@pytest.mark.parametrize(
    ("words", "site", "status", "said"),
    [
        ((), {}, 0, "Report: "),
        (("--fail-under", 0), {}, 0, "Report: "),
        (("--fail-under", 0.9), {}, 1, "is under 90%"),
        (("--limit", 2), {"floor": 1}, 2, "Error: That leaves 2 images"),
        ((), {"data": "lost.npz"}, 3, "Error: No site can take part"),
        ((), {"name": "\nThe job ended with status 0.\n", "floor": 99}, 3, "It withholds"),
    ],
)
def test_the_status_is_the_jobs(words, site, status, said, job, request, capsys):
    file = job(*words)
    grid = request.getfixturevalue("wire").to([{"name": "north", "data": "north.npz"} | site])
    try:
        serve(file, grid)
    except RunError:  # so that Flower lists the run as failed
        assert status > 1
    out, err = capsys.readouterr()
    assert out.count("\nThe job ended") == 1
    assert followed(STARTED + err + out) == status
    assert said in capsys.readouterr().out
    assert Path("run/report.json").exists() == (status < 2)


def test_a_crash_on_the_link_is_a_failure(tmp_path, capsys):
    with pytest.raises(FileNotFoundError):
        serve(tmp_path / "job.json", None)
    assert followed(STARTED + capsys.readouterr().out) == 3


def test_a_log_with_no_outcome_is_no_success():
    with pytest.raises(RunError, match=r"ended before the job's outcome.*--run-id 7"):
        followed(STARTED + "Round 1: 2 clients\n")
    with pytest.raises(InputError, match="No job was started"):
        followed("")
    with pytest.raises(InputError, match="--format"):
        followed(STARTED, "--format=json")


def test_an_older_sparring_would_refuse_a_gate_and_not_skip_it(job):
    assert json.loads(job("--fail-under", 0.4).read_text())["format"] == 2


def test_the_gate_of_a_stored_app_of_format_2_holds(wire, monkeypatch, capsys):
    report = sparring.load_report(Path(__file__).parents[1] / "report/format-1/federate")

    def gated(fail_under, **_):
        policy = read_policy([{"metric": "robust", "min": fail_under}])
        return report.model_copy(update={"policy": judged(policy, report.figures())})

    monkeypatch.setattr(sparring, "federate_audit", gated)
    serve(Path(__file__).with_name("format-2") / "job.json", wire)
    assert capsys.readouterr().out.endswith("status 1.\n")


def test_a_server_that_waits_says_why_a_site_may_be_missing(wire, monkeypatch):
    lines = []

    def say(line):
        lines.append(line)
        raise KeyboardInterrupt

    monkeypatch.setattr("sparring.federation.flower.transport._FIRST_NOTICE", 0)
    with pytest.raises(KeyboardInterrupt):
        Sites(wire.to([{}]), 2).greet(say)
    assert "Only 1 of 2 sites" in lines[0]
    assert "clock is 5 s ahead" in lines[0]


@pytest.mark.parametrize(
    ("lead", "fault"), [(0, None), (-250, None), (8, "ahead of"), (-7200, "behind")]
)
def test_a_node_that_ends_tells_both_sides_of_its_clock(lead, fault, tmp_path, monkeypatch):
    asked = []

    class Link(BaseHTTPRequestHandler):
        def date_time_string(self):
            return super().date_time_string(time.time() - lead)

        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    (program := tmp_path / "node").write_text("raise SystemExit(1)")
    monkeypatch.setattr(sys, "argv", [])
    with HTTPServer(("127.0.0.1", 0), Link) as link:
        threading.Thread(target=link.serve_forever, args=(0.01,), daemon=True).start()
        words = ["--insecure", f"--superlink=127.0.0.1:{link.server_port}", "--node-config", "a=1"]
        with pytest.raises(InputError if fault else SystemExit, match=fault or "1"):
            run_node(str(program), words)
        link.shutdown()
    assert (f"-s-{fault}".replace(" ", "-") in asked[-1]) == bool(fault)
