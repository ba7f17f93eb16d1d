import json
import shutil
from pathlib import Path

import pytest

from sparring import ComparisonReport, load_report
from sparring.commands.compare.pairing import compare_reports
from sparring.core.errors import InputError
from sparring.training.record import Check

STORED = Path(__file__).parent / "format-1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "audit", tmp_path / "run")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_both_kinds_round_trip_with_hostile_text(hostile_audit, hostile_names, tmp_path):
    comparison = compare_reports(dict.fromkeys(hostile_names[2:5], hostile_audit))
    assert load_report(hostile_audit.save(tmp_path / "audit")) == hostile_audit
    assert load_report(str(comparison.save(tmp_path / "compare") / "report.json")) == comparison


def test_a_stored_audit_opens():
    report = load_report(STORED / "audit")
    assert (report.samples, report.clean, report.results[0].robust) == (4, 3, 1)
    assert [row.status for row in report.rows] == ["robust", "broken", "broken", "misclassified"]
    assert report.gallery[0].fooled_as_name == "cat"


def test_a_stored_training_run_opens():
    report = load_report(STORED / "train")
    assert (report.before.results[0].robust, report.audit.results[0].robust) == (0, 2)
    assert (report.kept_step, report.checks[2].robust, report.model_folder) == (200, 130, None)
    assert [row.status for row in report.audited().rows][1:3] == ["robust", "broken"]


def test_a_stored_prediction_opens():
    report = load_report(STORED / "predict")
    assert report.headline() == "With no attack, the model gets 75.0% of 4 images right."
    assert [row.prediction_name for row in report.rows] == ["cat", "dog", "cat", "cat"]


def test_a_detectors_stored_runs_open():
    audit, prediction = (load_report(STORED / f"detector-{kind}") for kind in ("audit", "predict"))
    assert [(row.status, row.found, row.lost) for row in audit.rows] == [
        ("robust", 1, 0),
        ("broken", 1, 1),
    ]
    assert (audit.detection.clean.ap50, audit.detection.attacked[0].vanished) == (1, 1)
    assert [(box.index, box.left, box.bottom) for box in prediction.boxes] == [
        (0, 8, 16),
        (1, 8, 16),
    ]


def test_stored_runs_get_their_task_and_metrics():
    audit, train, predict, patch, federated, comparison, boxes, predicted_boxes = (
        load_report(STORED / name)
        for name in (
            *("audit", "train", "predict", "patch", "federate", "compare"),
            *("detector-audit", "detector-predict"),
        )
    )
    classifiers = (audit, train.audit, predict, patch, federated.pooled, *comparison.runs)
    assert {each.task for each in classifiers} == {"classify"}
    assert all(each.metrics.keys() == {"accuracy"} for each in classifiers)
    assert (audit.metrics, audit.results[0].metrics) == ({"accuracy": 0.75}, {"accuracy": 0.25})
    assert comparison.runs[1].attacked_metrics == [{"accuracy": 0.5}]
    assert (boxes.task, predicted_boxes.task) == ("detect", "detect")
    assert boxes.metrics == predicted_boxes.metrics == {"ap": 1, "ap50": 1, "ap75": 1, "ap90": 1}
    assert boxes.results[0].metrics == {"ap": 0.3, "ap50": 1, "ap75": 0, "ap90": 0}
    assert "AP50 is 1.000, and 1.000 when" in boxes.headline()


def test_a_stored_comparison_and_training_of_detectors_get_their_metrics():
    stored = json.loads((STORED / "detector-audit/report.json").read_text())
    comparison = json.loads((STORED / "compare/report.json").read_text())
    for run, ap50 in zip(comparison["runs"], (0.75, 0.25), strict=True):
        attacked = [stored["detection"]["attacked"][0] | {"ap50": ap50}]
        run["detection"] = stored["detection"] | {"attacked": attacked, "classes": []}
    report = ComparisonReport(**comparison)
    assert [run.task for run in report.runs] == ["detect"] * 2
    assert report.worst_drop() == 0.5

    check = Check(step=1, clean=0, robust=None, losses={}, ap50=0.5, ap50_attacked=0.25)
    assert (check.metrics, check.attacked_metrics) == ({"ap50": 0.5}, {"ap50": 0.25})
    assert Check(**check.model_dump()) == check


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"vanished": 1', '"vanished": 3', "contradict"),
        ('"covered": 8', '"covered": 9', "contradict"),
        ('"attacked"', '"control": [], "attacked": [], "control"', "attacked has too many"),
        ('"format": 1', '"format": 1, "examples_folder": "."', "examples_folder: Extra"),
    ],
)
def test_an_edited_audit_of_a_detector_is_refused(tmp_path, old, new, message):
    folder = shutil.copytree(STORED / "detector-audit", tmp_path / "run")
    edit(folder / "report.json", old, new)
    with pytest.raises(InputError, match=message):
        load_report(folder)


def test_a_prediction_round_trips_with_hostile_text(hostile_prediction, tmp_path):
    assert load_report(hostile_prediction.save(tmp_path)) == hostile_prediction


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("train/report.json", '"kept_step": 200', '"kept_step": 900', "contradict"),
        ("train/report.json", '"clean": 3', '"clean": 30', "contradict"),
        ("train/samples.csv", "broken", "robust", "do not add up"),
        ("train/samples.csv", "broken,,", "broken,../x.npy,", "outside the run"),
        ("predict/report.json", '"unanswered": 0', '"unanswered": 1', "contradict"),
        ("predict/samples.csv", "0,cat,0.75", "1,dog,0.75", "do not add up"),
        ("predict/samples.csv", "0.75", "nan", r"damaged \(confidence"),
    ],
)
def test_an_edited_training_or_prediction_is_refused(tmp_path, name, old, new, message):
    path = shutil.copytree(STORED, tmp_path / "runs") / name
    edit(path, old, new)
    with pytest.raises(InputError, match=message):
        load_report(path.parent)


def test_a_stored_comparison_opens():
    report = load_report(STORED / "compare")
    assert [(run.name, run.robust) for run in report.runs] == [("plain", [1]), ("hardened", [2])]
    assert report.rows[1].statuses == ("broken", "robust")
    assert report.worst_drop() == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("report.json", '"format": 1', '"format": 2', "format 2.*Upgrade"),
        ("report.json", '"format"', '"version"', "not a Sparring report"),
        ("report.json", '"audit"', '"recipe"', "of kind 'recipe'"),
        ("report.json", '"clean": 3', '"clean": "most"', r"report.json is damaged \(clean:"),
        ("report.json", '"clean": 3', '"clean": 30', "contradict"),
        ("report.json", "1.5", "NaN", "report.json is damaged"),
        ("samples.csv", "robust", "sturdy", "samples.csv is damaged.*status: Input should be"),
        ("samples.csv", "broken", "robust", "do not add up"),
        ("samples.csv", "index,", "", "columns"),
        ("samples.csv", "broken,", "broken,,", "line 3 has 15 cells"),
        ("gallery.json", '"index"', '"other"', "gallery.json is damaged"),
        *[
            ("samples.csv", "broken,,", f"broken,{path},", "outside the run")
            for path in ["../x.npy", "/x.npy", "examples/../../x.npy", "examples/..\\..\\x.npy"]
        ],
    ],
)
def test_an_edited_run_is_refused_by_name(run, name, old, new, message):
    edit(run / name, old, new)
    with pytest.raises(InputError, match=message):
        load_report(run)


@pytest.mark.parametrize("kind", ["audit", "compare", "train"])
@pytest.mark.parametrize("name", ["report.json", "samples.csv", "gallery.json"])
def test_a_file_cut_off_anywhere_is_refused(tmp_path, kind, name):
    path = shutil.copytree(STORED / kind, tmp_path / "run") / name
    whole = path.read_bytes()
    for length in range(0, len(whole) - 1, len(whole) // 40):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"{name} is damaged"):
            load_report(path.parent)


def test_examples_may_not_link_out_of_the_run(run, tmp_path):
    (tmp_path / "private.npy").write_text("private")
    (run / "examples").mkdir()
    (run / "examples" / "1.npy").symlink_to(tmp_path / "private.npy")
    with pytest.raises(InputError, match="leads out"):
        load_report(run)


def test_what_is_not_a_whole_run_is_told_apart(run):
    with pytest.raises(InputError, match="does not exist"):
        load_report(run / "nothing")
    with pytest.raises(InputError, match="is not a run"):
        load_report(run / "samples.csv")
    (run / "samples.csv").unlink()
    with pytest.raises(InputError, match=r"Cannot read .*samples\.csv"):
        load_report(run)
    (run / "report.json").unlink()
    (run / "progress").mkdir()
    with pytest.raises(InputError, match="--resume"):
        load_report(run)
