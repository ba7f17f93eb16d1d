"""What every command owes the user's files, and the run folder's lock."""

import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sparring
from sparring import InputError
from sparring.commands.demo import run as demo
from sparring.commands.inputs import open_model
from sparring.core.stats import Stats
from sparring.federation.server.pooling import Pooling
from sparring.search import auditor

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

NETWORK = """
import torch

def make():
    layer = torch.nn.Linear(64, 2)
    layer.weight.data = torch.tensor([[-0.1], [0.1]]).repeat(1, 64)
    layer.bias.data = torch.tensor([3.2, -3.2])
    return torch.nn.Sequential(torch.nn.Flatten(), layer)
"""
SHAPE = ("--size", 8, "--channels", 1)
QUICK = ("--eps", 0.01, "--effort", "quick")
FEW = ("--clients", "iid:2", "--workers", 1)
COMMANDS = {
    "audit": QUICK,
    "predict": (),
    "patch": ("--area", 0.1, "--budget", 8),
    "train": ("--recipe", "natural", "--steps", 1),
    "federate audit": FEW,
    "federate train": (*FEW, "--recipe", "natural", "--rounds", 1),
    "federate personalize": (*FEW, "--epochs", 1),
}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def inputs(tmp_path_factory):
    """A network and a table of images, by absolute paths, outside the working folder."""
    folder = tmp_path_factory.mktemp("secret place")
    (folder / "net.py").write_text(NETWORK)
    lines = ["image,label"]
    for number in range(40):
        image = np.full((8, 8), 20 + number + 170 * (number % 2), np.uint8)
        Image.fromarray(image).save(folder / f"{number}.png")
        lines.append(f"{folder / f'{number}.png'},{number % 2}")
    (folder / "table.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture
def run(command, inputs):
    def run(name, *words, model=None):
        model = model or ("cnn-small" if "train" in name else f"{inputs}/net.py:make")
        usual = COMMANDS[name][2 * ("--eps" in words) :]
        return command(*name.split(), model, inputs / "table.csv", *SHAPE, *usual, *words)

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_of_the_users_is_never_replaced(name, run):
    own = {"predict": "boxes.csv", "patch": "patch.png", "audit": "samples.csv"}
    file = Path(own.get(name, "model.onnx" if "train" in name else "clients.csv"))
    file.write_text("mine")
    result = run(name, "--out", ".", "--overwrite")
    assert (result.status, contents(".")) == (2, {file: b"mine"})
    assert f"{file} was not written by Sparring" in result.err


@pytest.mark.parametrize("name", COMMANDS)
def test_no_file_of_a_run_says_where_its_inputs_lay(name, run, inputs, tmp_path):
    (inputs / "0.png").write_text("damaged")
    (inputs / "classes.txt").write_text("0\n1")
    words = ("--out", inputs / "run", "--skip-damaged", "--classes", inputs / "classes.txt")
    result = run(name, *words)
    assert result.status == 0, result.err
    for path, content in contents(inputs / "run").items():
        assert b"secret" not in content, path
        assert tmp_path.parent.name.encode() not in content, path


def test_a_comparison_names_no_folder_and_never_replaces_a_run(run, command, inputs):
    runs = [inputs / "a/run", inputs / "b/run"]
    for each in runs:
        run("audit", "--out", each)
    assert command("compare", *runs, "--out", "both").status == 0
    assert not any(b"secret" in content for content in contents("both").values())
    with pytest.raises(InputError, match="one of the runs"):
        sparring.compare(runs).save(runs[1], overwrite=True)


@pytest.mark.parametrize("folder", ["natural", "cnn-small"])
def test_a_folder_may_be_called_after_its_recipe_or_network(folder, run):
    assert run("train", "--out", folder).status == 0
    assert run("train", "--out", folder, "--resume").status == 0


def test_files_added_to_a_run_outlive_it(run):
    run("audit", "--out", "run", "--save-examples", "--eps", 0.5)
    mine = {Path("run", name): b"mine" for name in ("examples/notes.md", "progress/notes.md")}
    for path, content in mine.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    assert any(Path("run").glob("examples/*/*.npy"))
    for name in ("patch", "audit"):
        assert run(name, "--out", "run", "--overwrite").status == 0
    assert {path: text for path, text in contents("run").items() if len(path.parts) > 2} == mine


@pytest.mark.slow
def test_a_run_replaces_none_of_its_inputs(run, command):
    run("train", "--out", "hard")
    run("patch", "--out", "stuck")
    run("audit", "--out", "seen", "--save-examples", "--eps", 0.5)
    before = contents(".")
    for name, model, *words in [
        ("audit", "hard", "--out", "hard"),
        ("predict", "hard", "--out", Path("hard").resolve()),
        ("federate audit", "hard", "--out", "hard"),
        ("audit", None, "--surrogate", "hard", "--out", "hard"),
        ("train", None, "--weights", "hard/model.safetensors:key", "--out", "hard"),
        ("patch", None, "--mask", "stuck/patch.png", "--out", "stuck"),
        ("audit", None, "--classes", "seen/samples.csv", "--out", "seen"),
    ]:
        result = run(name, *words, "--overwrite", model=model)
        assert (result.status, "would replace" in result.err) == (2, True), result.err
    assert command("predict", "hard", "seen/examples", "--out", "seen", "--overwrite").status == 2
    with pytest.raises(InputError, match="training that made"):
        sparring.load_report("hard").audited().save("hard", overwrite=True)
    assert contents(".") == before


def test_a_table_of_a_runs_own_examples_keeps_them(run, command):
    run("audit", "--out", "seen", "--save-examples", "--eps", 0.5)
    pictures = sorted(Path("seen").glob("examples/*/*.png"))
    Path("list.csv").write_text("\n".join(["image,label", *(f"{each},0" for each in pictures)]))
    result = command("predict", "cnn-small", "list.csv", "--out", "seen", "--overwrite")
    assert (result.status, "its own input" in result.err) == (2, True), result.err
    assert all(each.exists() for each in pictures)


def test_an_export_does_not_replace_its_input(tmp_path):
    (tmp_path / "model.json").write_text('{"format": 1, "architecture": null}')
    (file := tmp_path / "model.onnx").write_text("graph")
    for model in (file, tmp_path):
        with pytest.raises(InputError, match="its own input"):
            sparring.export(model, file, overwrite=True)


def test_the_demo_replaces_its_own_models_and_no_other(tmp_path, monkeypatch):
    def untrained(**options):
        return open_model("cnn-small", demo.open_source("fashion-mnist"))

    def brief(model, data, eps, **options):
        return sparring.audit(model, data, 0.1, effort="quick", limit=2, **options)

    monkeypatch.setattr(demo, "trained", untrained)
    monkeypatch.setattr(demo, "audit", brief)
    for _ in range(2):
        demo.demo(out=tmp_path, overwrite=True)
    (tmp_path / "hardened/model.onnx").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not written by Sparring"):
        demo.demo(out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_live_run_keeps_others_out(run, inputs):
    refusals = []

    def intrude(title, done, total):
        if not refusals:
            refusals.extend(run(name, "--out", "run", "--overwrite") for name in COMMANDS)

    given = {"size": 8, "channels": 1, "effort": "quick", "out": "run", "progress": intrude}
    sparring.audit(f"{inputs}/net.py:make", inputs / "table.csv", 0.01, **given)
    assert {(each.status, "Another run" in each.err) for each in refusals} == {(2, True)}
    assert run("predict", "--out", "run", "--overwrite").status == 0


def test_a_refused_run_leaves_nothing(run):
    assert run("audit", "--out", "deep/run", model="missing.onnx").status == 2
    assert list(Path().iterdir()) == []


def test_a_chunk_of_another_run_is_not_counted(linear, tmp_path, monkeypatch):
    monkeypatch.setattr(auditor.Auditor, "chunk_size", 16)
    model = linear(count=32)

    def stop(title, done, total):
        if done >= 16:
            raise KeyboardInterrupt

    def audit(name, labels, **options):
        data = model.x, labels
        return sparring.audit(model, data, 1e-4, effort="quick", out=tmp_path / name, **options)

    other = model.y.clone()
    other[::2] = (other[::2] + 1) % 10
    for name, labels in (("a", model.y), ("b", other)):
        with pytest.raises(KeyboardInterrupt):
            audit(name, labels, progress=stop)
    for part in tmp_path.glob("a/progress/part-*"):
        shutil.copy(part, tmp_path / "b/progress")
    assert audit("b", other, resume=True).clean == 16


@pytest.mark.parametrize("name", ["audit", "patch", "federate audit", "federate personalize"])
@pytest.mark.parametrize("file", ["report.html", ".sparring-outputs.json"])
def test_a_failed_write_names_its_file_and_the_run_resumes(name, file, run, monkeypatch):
    replace = Path.replace

    def full(path, target):
        if target.name == file:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        result = run(name, "--out", "run")
    assert (result.status, ".py:" in result.err) == (3, False)
    assert f"{Path('run', file)}: No space left" in result.err
    assert run(name, "--out", "run", "--resume").status == 0


def test_a_client_that_was_half_counted_at_an_interrupt_is_asked_again(run, monkeypatch):
    add, calls = Stats.add, []

    def interrupted(*arguments):
        if isinstance(sys._getframe(1).f_locals.get("self"), Pooling):
            calls.append(arguments)
            if len(calls) == 2:
                raise KeyboardInterrupt
        return add(*arguments)

    monkeypatch.setattr(Stats, "add", interrupted)
    assert run("federate audit", "--out", "run").status == 130
    report = json.loads(run("federate audit", "--out", "run", "--resume", "--json").out)
    assert report["pooled"]["samples"] == 40


def test_sigterm_acts_as_ctrl_c(run, inputs, monkeypatch):
    monkeypatch.setattr(auditor.Auditor, "chunk_size", 16)
    (inputs / "ending.py").write_text(
        NETWORK
        + """
def ending():
    import glob, signal
    def end(*_):
        if glob.glob("run/progress/part-*"):
            signal.raise_signal(signal.SIGTERM)
    net = make()
    net.register_forward_hook(end)
    return net
"""
    )
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        result = run("audit", "--out", "run", model=f"{inputs}/ending.py:ending")
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (result.status, "--resume" in result.err) == (130, True)
    assert json.loads(run("audit", "--out", "run", "--resume", "--json").out)["clean"] == 40


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (("--fail-under", 0.9), 0),
        (("--json",), 0),
        (("--eps", 0.5, "--fail-under", 0.9), 1),
        (("--limit", 0), 2),
    ],
)
def test_a_closed_pipe_does_not_change_the_status(words, status, run, monkeypatch):
    pipes = []
    with monkeypatch.context() as patch:
        for name in ("stdout", "stderr"):
            reader, writer = os.pipe()
            os.close(reader)
            pipes.append(os.fdopen(writer, "w"))
            patch.setattr(sys, name, pipes[-1])
        assert run("audit", *words).status == status
    for pipe in pipes:
        pipe.close()  # which raises if anything is left to write


@pytest.mark.slow
def test_ranks_share_the_list_and_keep_their_work_on_sigterm(
    saved_model, start, wait_for, command, tmp_path
):
    words = ("audit", saved_model, "fashion-mnist", "--eps", 0.3, "--effort", "quick")
    words += ("--limit", 600, "--save-examples", "--out", "run")
    process = start(*words, "--devices", 2)
    wait_for(lambda: len(list(tmp_path.glob("run/progress/part-*"))) > 1, process)
    assert "Another run" in command(*words, "--overwrite").err
    process.send_signal(signal.SIGTERM)
    assert (process.wait(), "--resume" in process.errors()) == (130, True)
    assert command("predict", *words[1:3], "--limit", 1, "--out", "run", "--overwrite").status == 0
    assert not any(path.is_dir() for path in Path("run").iterdir())
