"""What a time limit leaves of an audit, and what `resume` accepts."""

import shutil
import time
from pathlib import Path

import pytest
import torch
from torch import nn

import sparring
from sparring import InputError
from sparring.search import auditor

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

# The journal of `stored_audit`, stopped after one chunk of two. Never write it anew.
STORED = Path(__file__).with_name("progress_format_1")
STORED_FOLDER = Path(__file__).with_name("progress_format_2")  # with the folder's hidden files

each_measure = pytest.mark.parametrize(
    ("asked", "field"),
    [
        ({"minimal": True}, "smallest"),
        ({"rotate": 10}, "pose"),
        ({"corruptions": True, "corruption_set": "basic"}, "corruptions"),
    ],
)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(auditor.Auditor, "chunk_size", 16)


def codes(report):
    return {warning.code for warning in report.warnings}


class Noise(nn.Module):
    def forward(self, x):
        return x + 1e-3 * torch.randn_like(x)


def test_a_warning_about_the_model_outlasts_the_first_look(linear):
    model = linear(count=32)
    given = nn.Sequential(Noise(), model), (model.x, model.y), 1e-3
    assert "random-model" in codes(sparring.audit(*given, effort="quick", time_limit=3600))


@each_measure
def test_a_measure_out_of_time_has_no_figures_until_resumed(asked, field, linear, tmp_path):
    model = linear(count=8)
    given = {"model": model, "data": (model.x, model.y), "effort": "quick", **asked}
    sparring.audit(**given, time_limit=1e-6, out=tmp_path)
    cut = sparring.load_report(tmp_path)
    assert (cut.samples, getattr(cut, field), codes(cut)) == (8, None, {"time-limit"})
    resumed = sparring.audit(**given, out=tmp_path, resume=True)
    assert getattr(resumed, field) == getattr(sparring.audit(**given), field)
    assert cut.cost.forward < resumed.cost.forward


@each_measure
def test_a_half_measured_chunk_is_left_out(asked, field, linear, monkeypatch):
    model, clock = linear(count=32), time.monotonic
    begun = []

    def run_out_in_the_second_chunk(title, done, total):
        begun.append(done == 16)
        if begun[-2:] == [True, True]:  # the end of the first, and the start of the second
            monkeypatch.setattr(time, "monotonic", lambda: clock() + 7200)

    report = sparring.audit(
        model,
        (model.x, model.y),
        effort="quick",
        time_limit=3600,
        progress=run_out_in_the_second_chunk,
        **asked,
    )
    assert (report.samples, codes(report)) == (16, {"cut-short"})
    assert getattr(report, field)


def test_resuming_a_finished_audit_ignores_no_option(linear, tmp_path):
    model, surrogate = linear(count=4), linear(count=4)
    given = {"model": model, "data": (model.x, model.y), "eps": 0.1, "effort": "quick"}
    given |= {"surrogate": surrogate, "out": tmp_path, "resume": True}
    assert sparring.audit(**given).cost == sparring.audit(**given).cost
    with pytest.raises(InputError, match="changed: no_images"):
        sparring.audit(**given, no_images=True)
    with pytest.raises(InputError, match="changed: save_examples"):
        sparring.audit(**given, save_examples=True)
    surrogate[1].bias.data += 1
    with pytest.raises(InputError, match="changed: surrogate"):
        sparring.audit(**given)


def stored_audit(**options):
    """Nothing here is random, so that the hashes are the same under any version of torch."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 2, bias=False))
    model[1].weight.data = torch.tensor([[1.0], [-1.0]]) * torch.tensor([1.0, -1.0]).repeat(8)
    x = (torch.arange(32 * 16) ** 2 % 251).to(torch.uint8).reshape(32, 1, 4, 4)
    y = model(x / 255).argmax(1)
    return sparring.audit(model, (x, y), 0.05, effort="quick", device="cpu", **options)


@pytest.mark.parametrize(("stored", "place"), [(STORED, "progress"), (STORED_FOLDER, "")])
def test_a_stored_journal_resumes_under_any_later_version(stored, place, tmp_path, monkeypatch):
    monkeypatch.setattr(sparring, "__version__", "99.0")
    shutil.copytree(stored, tmp_path / place, dirs_exist_ok=True)
    totals = set()
    report = stored_audit(out=tmp_path, resume=True, progress=lambda *now: totals.add(now[2]))
    assert totals == {16}
    assert [row.status for row in report.rows] == [row.status for row in stored_audit().rows]
    assert sparring.load_report(tmp_path).rows == report.rows


@pytest.mark.parametrize(
    ("old", "new", "options", "mend"),
    [
        ('"format": 1', '"format": 99', {}, "Upgrade"),
        ('"corruptions": false,', "", {"corruptions": True}, "changed: corruptions"),
    ],
)
def test_a_newer_journal_or_a_newer_setting_is_refused(old, new, options, mend, tmp_path):
    plan = shutil.copytree(STORED, tmp_path / "progress") / "plan.json"
    plan.write_text(plan.read_text().replace(old, new))
    with pytest.raises(InputError, match=mend):
        stored_audit(out=tmp_path, resume=True, **options)
