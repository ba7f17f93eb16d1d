"""Interruptions, time limits and ranks."""

import json

import numpy as np
import pytest

import sparring
from sparring import InputError
from sparring.search import auditor

pytestmark = pytest.mark.blank_charts

WORDS = ("fashion-mnist", "--eps", 0.1, "--limit", 601, "--effort", "quick")


@pytest.fixture(scope="module")
def unbroken(saved_model):
    return sparring.audit(saved_model, "fashion-mnist", 0.1, limit=601, effort="quick")


def verdicts(report):
    return [(row.index, row.status) for row in report.rows]


@pytest.mark.slow
def test_ranks_count_each_image_once(unbroken, saved_model, start, tmp_path):
    out, err = start("audit", saved_model, *WORDS, "--json", ranks=3).communicate()
    assert json.loads(out)["settings"]["ranks"] == 3, err
    assert verdicts(sparring.load_report(tmp_path / "runs/audit")) == verdicts(unbroken)


@pytest.mark.slow
def test_devices_starts_the_ranks_and_passes_on_a_missed_gate(saved_model, start):
    words = ("fashion-mnist", "--eps", 0.1, "--limit", 9, "--effort", "quick", "--fail-under", 1)
    process = start("audit", saved_model, *words, "--devices", 2, "--json")
    out, err = process.communicate()
    assert process.returncode == 1, err
    assert (json.loads(out)["settings"]["ranks"], json.loads(out)["samples"]) == (2, 9)


@pytest.mark.slow
def test_ranks_meet_in_any_temporary_folder_and_leave_nothing_there(
    saved_model, start, wait_for, tmp_path, monkeypatch
):
    scratch = tmp_path / "my files #1?"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    process = start("audit", saved_model, *WORDS[:3], "--limit", 2, "--devices", 2)
    wait_for(lambda: any(scratch.glob("sparring-ranks-*")), process)
    _, err = process.communicate()
    assert process.returncode == 0, err
    assert not any(scratch.glob("sparring-ranks-*"))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(auditor.Auditor, "chunk_size", 16)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.few_queries
def test_resuming_refuses_any_change_and_repeats_no_work(hardened, clothes, tmp_path):
    x, y = clothes[0][:48], clothes[1][:48]
    given = {"model": hardened, "data": (x, y), "eps": 0.1, "effort": "quick", "out": tmp_path}

    def interrupt(title, done, total):
        if done >= 32:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sparring.audit(**given, progress=interrupt)
    other = sparring.nets.SmallCNN(channels=1, classes=10, size=(28, 28))
    changes = {"model": other, "data": (x, y.flip(0)), "eps": 0.2, "seed": 1, "effort": "standard"}
    for name, value in changes.items():
        with pytest.raises(InputError, match=f"changed: {name}"):
            sparring.audit(**given | {name: value}, resume=True)

    totals = set()
    report = sparring.audit(**given, resume=True, progress=lambda *now: totals.add(now[2]))
    assert report.samples == 48
    assert max(totals) < 48
    assert sparring.audit(**given, resume=True).cost == report.cost


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.few_queries
def test_a_run_out_of_time_says_so_and_calls_nothing_robust(hardened, clothes, tmp_path):
    data = tuple(each[:32] for each in clothes)
    given = {"model": hardened, "data": data, "eps": 0.1, "effort": "quick"}
    cut = sparring.audit(**given, time_limit=1e-6, out=tmp_path)
    assert {"time-limit", "cut-short"} <= {warning.code for warning in cut.warnings}
    assert (cut.results[0].robust, cut.results[0].inconclusive) == (0, cut.clean)
    resumed = sparring.audit(**given, out=tmp_path, resume=True)
    assert resumed.warnings == []
    assert verdicts(resumed) == verdicts(sparring.audit(**given))
    assert verdicts(resumed) == verdicts(sparring.audit(**given, time_limit=3600))


def test_running_out_of_memory_changes_no_verdict(hardened, clothes):
    data = tuple(each[:48] for each in clothes)
    expected = verdicts(sparring.audit(hardened, data, 0.1, effort="quick"))

    def cramped(module, inputs):
        if len(inputs[0]) > 20:
            np.empty(2**55)

    hardened.register_forward_pre_hook(cramped)
    assert verdicts(sparring.audit(hardened, data, 0.1, effort="quick")) == expected


def test_a_report_saved_later_brings_its_examples(hardened, clothes, tmp_path):
    report = sparring.audit(
        hardened, clothes[0][:10], 0.3, task="classify", limit=50, save_examples=True
    )
    assert {"no-labels", "limit-exceeds-data"} <= {warning.code for warning in report.warnings}
    loaded = sparring.load_report(report.save(tmp_path / "run"))
    assert loaded.rows == report.rows
    assert all((tmp_path / "run" / row.example).is_file() for row in loaded.rows)
