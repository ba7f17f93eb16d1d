import csv
import json
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import sparring
from sparring.cli.config import with_config
from sparring.commands.demo import run as demo
from sparring.loading import save_model

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


@pytest.fixture
def audit(command, saved_model):
    def run(*words, model=saved_model, data="fashion-mnist"):
        return command("audit", model, data, "--limit", 20, "--effort", "quick", *words)

    return run


def test_an_audit_writes_the_documented_folder(audit):
    result = audit("--eps", "0.1,8/255")
    assert result.status == 0
    assert "upper bound" in result.out
    report = json.loads(Path("runs/audit/report.json").read_text())
    assert (report["format"], report["kind"], report["samples"]) == (1, "audit", 20)
    assert [each["eps"] for each in report["results"]] == [8 / 255, 0.1]
    rows = list(csv.DictReader(Path("runs/audit/samples.csv").read_text().splitlines()))
    assert sum(row["status"] == "robust" for row in rows) == sum(
        each["robust"] for each in report["results"]
    )
    assert max(int(row["index"]) for row in rows) > 20  # a sample, not the first 20
    assert not Path("runs/audit/progress").exists()


def test_json_is_all_that_standard_output_gets(audit):
    Path("chatty.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self): print('made'); super().__init__(784, 10)\n"
        "    def forward(self, x): print('called'); return super().forward(x.flatten(1))\n"
    )
    result = audit("--eps", "0.1", "--json", model="chatty.py:Net")
    assert json.loads(result.out) == json.loads(Path("runs/audit/report.json").read_text())
    assert "near-chance" in result.err


def test_the_reports_command_repeats_the_run(audit, command):
    audit("--eps", "3/255,0.07", "--seed", 5, "--target", "Bag", "--out", "first")
    first = sparring.load_report("first")
    assert command(*shlex.split(first.command)[1:], "--out", "second").status == 0
    assert sparring.load_report("second").rows == first.rows


def test_a_run_is_never_overwritten_unasked(audit):
    audit("--eps", "0.1", "--out", "run")
    before = Path("run/report.json").read_text()
    refused = audit("--eps", "0.2", "--out", "run")
    assert (refused.status, Path("run/report.json").read_text()) == (2, before)
    assert "--overwrite" in refused.err
    assert audit("--eps", "8", "--out", "run", "--overwrite").status == 2
    assert Path("run/report.json").read_text() == before
    assert audit("--eps", "0.2", "--out", "run", "--overwrite").status == 0
    assert Path("run/report.json").read_text() != before


@pytest.mark.parametrize(
    ("words", "inputs", "mend"),
    [
        ("--eps 8", {}, "8/255"),
        ("--eps 1", {}, "1/255"),
        ("--eps 8/0", {}, "not a number"),
        ("", {}, "--eps"),
        ("--eps 0.1 --norm l7", {}, "linf, l2, l1 or l0"),
        ("--eps 0.1 --fail-under 40", {}, "0.4"),
        ("--eps 0.1 --time-limit soon", {}, "15m"),
        ("--eps 0.1 --target Hat", {}, "--target"),
        ("--eps 0.1 --resume", {}, "--out"),
        ("--eps 0.1 --epz 3", {}, "--help"),
        ("--eps 0.1 --save-examples --no-images", {}, "Choose one"),
        ("--eps 0.1 --batch-size 0", {}, "above 0"),
        ("--eps 0.1", {"data": "nowhere.csv"}, "does not exist"),
        ("--eps 0.1", {"model": "resnet18"}, "timm:"),
        ("--eps 0.1", {"model": "missing.onnx"}, "missing.onnx"),
        ("--eps 0.1", {"data": "five.npz"}, "channel"),
        ("--eps 0.1", {"data": "normalised.npz"}, "-2"),
    ],
)
def test_bad_input_exits_with_2_and_a_mend(words, inputs, mend, audit):
    np.savez("five.npz", x=np.zeros((2, 5, 28, 28), np.uint8), y=[0, 1])
    np.savez("normalised.npz", x=np.linspace(-2, 2, 2 * 784).reshape(2, 1, 28, 28), y=[0, 1])
    result = audit(*words.split(), **inputs)
    assert result.status == 2
    assert mend in result.err.splitlines()[-1]
    assert not Path("runs").exists()


def test_a_model_that_fails_midway_exits_with_3(audit):
    Path("frail.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self): super().__init__(784, 10)\n"
        "    def forward(self, x):\n"
        "        assert len(x) < 10, 'too many'\n"
        "        return super().forward(x.flatten(1))\n"
    )
    result = audit("--eps", "0.1", model="frail.py:Net")
    assert result.status == 3
    assert "too many" in result.err
    assert "Traceback" not in result.err


def test_the_gate_compares_every_eps(audit):
    audit("--eps", "0.02,0.1", "--out", "run")
    share = sparring.load_report("run").results[1].robust / 20
    assert audit("--eps", "0.02,0.1", "--fail-under", share).status == 0
    assert audit("--eps", "0.02,0.1", "--fail-under", share + 0.01).status == 1


def test_compare_gates_on_a_drop(audit, command, saved_model):
    worse = sparring.load_model(saved_model)
    worse.network[-1].bias.data[:5] -= 100
    save_model(worse, Path("worse-model"))
    audit("--eps", "0.1", "--out", "good")
    audit("--eps", "0.1", "--out", "worse", model="worse-model")
    assert command("compare", "good", "worse", "--fail-drop", 0.05).status == 1
    assert command("compare", "worse", "good", "--fail-drop", 0.05).status == 0
    assert command("compare", "good").status == 2
    audit("--eps", "0.1", "--target", "Bag", "--out", "aimed")
    assert command("compare", "good", "aimed", "--fail-drop", 1, "--out", "both").status == 2
    assert command("compare", "good", "aimed", "--out", "both").status == 0


def test_an_audit_with_no_eps_claims_no_robustness(audit, command):
    assert audit("--rotate", 20, "--out", "run").status == 0
    report = sparring.load_report("run")
    assert (report.results, report.settings.eps) == ([], [])
    assert not any(tally.robust for tally in report.classes)
    assert {row.status for row in report.rows} == {"correct", "misclassified"}
    assert report.pose.robust < report.clean
    assert "--eps" not in report.command
    assert "The weakest classes" in report.to_html()
    assert audit("--rotate", 20, "--fail-under", 0.1).status == 2
    assert command("compare", "run", "run/report.json", "--fail-drop", 0.1).status == 2


def test_the_demo_is_one_call(command, monkeypatch, saved_model):
    monkeypatch.setattr(demo, "trained", lambda **_: sparring.load_model(saved_model))
    monkeypatch.setattr(demo, "audit", partial(demo.audit, limit=4, effort="quick"))
    assert sparring.demo() == sparring.load_report("sparring-demo")
    assert command("demo").status == 0
    assert sparring.load_report("sparring-demo-2/hardened").samples == 4


def test_no_images_leaves_every_picture_out(audit):
    audit("--eps", "0.3", "--out", "shown")
    audit("--eps", "0.3", "--out", "hidden", "--no-images")
    assert "data:image/png" in Path("shown/report.html").read_text()
    assert not any("iVBOR" in path.read_text() for path in Path("hidden").iterdir())


def test_a_class_name_stays_text_everywhere(audit, clothes):
    names = ["<script>alert(1)</script>", "=1+1", "[red]x[/red]", *"defghij"]
    Path("classes.txt").write_text("\n".join(names))
    np.savez("data.npz", x=clothes[0][clothes[1] < 2], y=clothes[1][clothes[1] < 2])
    result = audit("--eps", "0.3", "--classes", "classes.txt", "--target", 2, data="data.npz")
    assert "[red]x[/red]" in result.out
    assert "<script>" not in Path("runs/audit/report.html").read_text()
    assert ",'=1+1," in Path("runs/audit/samples.csv").read_text()


@pytest.mark.parametrize(
    "content",
    [
        b'eps = "8/255,0.1"\nseed = 3\nsave-examples = true\n',
        b'\xef\xbb\xbfeps = ["8/255", 0.1]\r\nSeed = 3\r\nsave_examples = true',
        'seed = 3\n[audit]\neps = "8/255, 0.1"\nsave-examples = true\n'
        "[compare]\njson = true".encode("utf-16"),
    ],
)
def test_a_configuration_file_gives_flags_and_the_command_line_wins(content, audit):
    Path("audit.toml").write_bytes(content)
    assert audit("--config", "audit.toml", "--seed", 4).status == 0
    settings = sparring.load_report("runs/audit").settings
    assert (settings.eps, settings.seed) == ([8 / 255, 0.1], 4)
    assert Path("runs/audit/examples").is_dir()


@pytest.mark.parametrize(
    ("content", "mend"), [("epz = 0.1", "'eps'"), ("eps = 8/255", "quotes"), ("json = 1", "true")]
)
def test_a_wrong_configuration_is_named(content, mend, audit):
    Path("audit.toml").write_text(content)
    result = audit("--config", "audit.toml")
    assert result.status == 2
    assert mend in result.err


def test_help_imports_no_torch():
    script = "import sys, sparring.cli as c; c.main(['audit', '--help']); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "--eps" in printed
    assert not {"torch", "numpy", "matplotlib"} & set(printed)


def test_a_table_may_set_the_flag_that_has_its_name(tmp_path):
    (tmp_path / "own.toml").write_text('[patch]\npatch = "saved.png"')
    assert "--patch=saved.png" in with_config(["patch", "--config", str(tmp_path / "own.toml")])
