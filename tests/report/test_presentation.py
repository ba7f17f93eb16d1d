"""A new task supplies a presentation, and needs no page code of its own."""

from pathlib import Path

import pytest

from sparring import InputError, compare, load_report
from sparring.cli.terminal import show
from sparring.report.schema import AttackTally, CorruptionTally
from sparring.tasks import record
from sparring.tasks.presentation import DetailedPresentation, Details, Metric
from sparring.training.record import Check

pytestmark = pytest.mark.blank_charts


class Depth(DetailedPresentation):
    noun, leading = "regressor", "mae"
    metrics = (Metric("mae", "MAE", higher_is_better=False), Metric("near", "Near", "share"))


@pytest.fixture
def measured(make_audit, monkeypatch):
    monkeypatch.setitem(record._PRESENTATIONS, "depth", Depth)

    def make(clean, attacked, task="depth", **fields):
        (result,) = make_audit({0.1: "rrbb"}).results
        results = [result.model_copy(update={"metrics": attacked})]
        fields["details"] = Details(facts={}, clean={}, attacked=[{}], control=[])
        return make_audit({0.1: "rrbb"}, task=task, metrics=clean, results=results, **fields)

    return make


def test_the_leading_metric_heads_an_audit_and_a_training(measured, make_training):
    blur = CorruptionTally(name="blur", correct=[4, 3], metrics=[{"mae": 2.5}, {"mae": 8.0}])
    audit = measured({"near": 0.5, "mae": 2}, {"near": 0.25, "mae": 30}, corruptions=[blur])
    assert audit.headline().startswith("On 4 images the regressor's MAE is 2, and 30 when")
    page = audit.to_html()
    assert "<h2>MAE under attack" in page
    assert page.index("<th>MAE") < page.index("<th>Near") < page.index('"Near">25.0%')
    assert '48.75%)">8<' in page  # three quarters worse
    assert "weakest classes" not in page

    check = Check(step=200, clean=0, robust=None, losses={}, metrics={"mae": 3})
    training = make_training(audit=audit, checks=[check])
    training = training.model_copy(update={"before": measured({"mae": 9}, {})})
    assert "MAE on 4 test images is 2 (9 before), and 30 when" in training.headline()
    assert "Held-out MAE" in training.to_html()


def test_a_drop_is_in_the_direction_that_is_worse(measured):
    good, bad = (measured({"mae": 1}, {"mae": mae}) for mae in (3, 4))
    assert (compare([good, bad]).worst_drop(), compare([bad, good]).worst_drop()) == (0.25, 0)
    assert "MAE is 4 for b and 3 for a" in compare({"a": good, "b": bad}).headline()
    with pytest.raises(InputError, match="a run has no MAE"):
        compare([good, measured({"mae": 1}, {})]).worst_drop()


def test_an_unknown_tasks_metrics_are_shown_by_name_as_text(measured, tmp_path, capsys):
    name = "<script>[red]\x1b"
    audit = measured({name: 0.125}, {name: 1e-7}, task="mine")
    assert load_report(audit.save(tmp_path)) == audit
    page = audit.to_html()
    assert "Robust pass rate" in page
    assert "<script" not in page
    show(audit, tmp_path, as_json=False)
    shown = capsys.readouterr().out
    assert all(text in shown for text in (r"<script>[red]\x1b", "0.125", "1e-07"))


def test_stages_are_shown_by_title_and_stored_by_id(make_audit, capsys):
    stage = AttackTally(name="heats", description="", tried=9, broken=7, forward=1, backward=1)
    audit = make_audit(attacks=[stage])
    show(audit, Path("run"), as_json=False)
    for text in (audit.to_html(), capsys.readouterr().out):
        assert ("short attacks" in text.lower(), "heats" in text) == (True, False)
    assert '"name": "heats"' in audit.to_json()
