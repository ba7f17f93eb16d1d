import json
import shutil

import pytest

from sparring import load_report
from sparring.commands.compare.run import compare
from sparring.commands.train.page import changes
from sparring.core.errors import InputError
from sparring.report.base import write_report
from sparring.report.schema import Finding
from sparring.training.record import Check

MODEL_FILES = ["model.json", "model.safetensors", "model.onnx", "tensorboard/events"]


def model_in(folder, names=MODEL_FILES):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{folder.name} {name}")
    return folder


def test_the_json_holds_plain_audits(make_training, make_audit):
    audit = make_audit({0.1: "rrbm"})
    report = make_training(audit=audit, trained_model=object())
    content = json.loads(report.to_json())
    assert content["audit"] == json.loads(audit.to_json())
    assert not {"rows", "gallery", "model_folder", "trained_model"} & content.keys()
    assert report.audited() == audit


@pytest.mark.parametrize(
    ("before", "after", "headline"),
    [
        (
            {0.1: "rbbb"},
            {0.1: "rrbm"},
            "After training, the model gets 75.0% of 4 test images right (100% before), and at "
            "most 50.0% (25.0% before) when an attacker may change each pixel by up to 0.1.",
        ),
        (
            {0.0: "rmmm"},
            {0.0: "rrrm"},
            "After training, the model gets 75.0% of 4 test images right (25.0% before).",
        ),
        ({0.1: "bbbb"}, {0.1: "bbbm"}, "but none (0% before) when an attacker"),
        ({0.1: "bbbb"}, {0.1: "mmmm"}, "and so none (0% before) when an attacker"),
        ({0.1: "iibb"}, {0.1: "rbbm"}, "(0% before, with 2 inconclusive)"),
        ({0.1: "bbbb"}, {0.1: "ribm"}, "The final audit is incomplete (1 image inconclusive"),
    ],
)
def test_the_headline_gives_before_and_after(make_training, before, after, headline):
    assert headline in make_training(before, after).headline()


@pytest.mark.parametrize(("before", "clear"), [("b", True), ("i", False), ("rb", False)])
def test_a_gain_is_clear_only_beyond_chance_and_doubt(make_training, before, clear):
    report = make_training({0.1: (before * 50)[:50]}, {0.1: "rrrbb" * 10})
    assert changes(report)[1].is_clear == clear


def test_warnings_are_the_trainings_then_the_final_audits(make_training, make_audit):
    early, own, late = (Finding(code=code, message=f"<{code}>") for code in ("x1", "x2", "x3"))
    report = make_training(audit=make_audit(warnings=[late, own]), warnings=[own])
    report = report.model_copy(update={"before": make_audit(warnings=[early])})
    page = report.to_html()
    assert page.index("&lt;x2") < page.index("&lt;x3")
    assert (page.count("&lt;x1"), page.count("&lt;x2")) == (0, 1)
    assert page.count('class="kept"') == 5  # two curves in two layouts, and the key
    assert "weaker than the audit" in page


def test_a_bare_run_claims_nothing_it_did_not_measure(make_training):
    page = make_training(
        {0.0: "rm"},
        {0.0: "rr"},
        settings={"recipe": "natural", "eps": 0.0},
        validation_samples=0,
        checks=[Check(step=300, clean=0, robust=None, losses={"model": None})],
    ).to_html()
    assert all(text in page for text in ("No attack was tried", "No images were held", "No finite"))
    assert not any(text in page for text in ("<svg", "Under attack", "upper bound", "PGD"))


def test_hostile_text_round_trips(hostile_training, tmp_path):
    assert load_report(hostile_training.save(tmp_path)) == hostile_training
    assert "<script" not in (tmp_path / "report.html").read_text()


def test_the_model_travels_with_the_report(make_training, tmp_path):
    source = model_in(tmp_path / "source")
    report = make_training(model_folder=source, validation_samples=0, checks=[])
    write_report(report, source)
    loaded = load_report(source)
    loaded.save(source, overwrite=True)
    copy = loaded.save(tmp_path / "copy")
    assert [(copy / name).read_text() for name in MODEL_FILES] == [
        f"source {name}" for name in MODEL_FILES
    ]

    other = report.model_copy(update={"model_folder": model_in(tmp_path / "b", MODEL_FILES[:2])})
    with pytest.raises(InputError, match="not empty"):
        other.save(copy)
    assert (copy / "model.onnx").exists()
    other.save(copy, overwrite=True)
    assert (copy / "model.json").read_text() == "b model.json"
    assert not (copy / "model.onnx").exists()

    shutil.rmtree(source)
    with pytest.raises(InputError, match="no longer in"):
        loaded.save(copy, overwrite=True)
    assert (copy / "report.json").exists()


def test_a_training_run_is_compared_as_its_final_audit(make_training, make_audit, tmp_path):
    training = make_training({0.1: "bbbb"}, {0.1: "rrrm"}, validation_samples=0, checks=[])
    for run in (training, training.save(tmp_path / "hardened")):
        comparison = compare([make_audit({0.1: "rbbb"}), run])
        assert [(side.clean, side.robust) for side in comparison.runs] == [(4, [1]), (3, [3])]
