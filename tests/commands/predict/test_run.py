import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import sparring
from sparring.commands.predict.run import predict


class Moody(nn.Module):
    """NaN where the first pixel is black, and out of memory beyond `room` images."""

    def __init__(self, network, room=1000):
        super().__init__()
        self.network, self.room = network, room

    def forward(self, x):
        if len(x) > self.room:
            raise MemoryError
        return self.network(x).masked_fill(x.flatten(1)[:, :1] == 0, torch.nan)


def test_the_answers_are_the_models_own(linear, tmp_path):
    model = linear()
    labels = torch.cat([(model.y[:5] + 1) % 10, model.y[5:]])
    report = predict(Moody(model, room=7), (model.x, labels), out=tmp_path)
    assert (report.samples, report.clean, report.unanswered) == (40, 35, 0)
    assert [row.prediction for row in report.rows] == model.y.tolist()
    confidences = model(model.x).softmax(1).amax(1).tolist()
    assert [row.confidence for row in report.rows] == pytest.approx(confidences, abs=1e-5)
    for tally in report.classes:
        assert tally.predicted == (model.y == tally.label).sum()
        assert tally.samples == (labels == tally.label).sum()
    assert model.training
    assert sparring.load_report(tmp_path) == report


def test_an_output_that_is_not_finite_is_no_answer_and_its_runs_still_open(linear, tmp_path):
    model = linear(count=6)
    model.x[:2, 0, 0, 0] = 0
    given = Moody(model), (model.x, model.y)
    report = sparring.load_report(predict(*given).save(tmp_path / "predict"))
    assert [row.prediction for row in report.rows] == [None, None, *model.y[2:].tolist()]
    assert (report.clean, report.warnings[0].code) == (4, "non-finite-outputs")

    audit = sparring.audit(*given, 0.001, effort="quick", out=tmp_path / "audit")
    assert (audit.clean, audit.results[0].inconclusive) == (4, 2)
    assert sparring.load_report(tmp_path / "audit").rows == audit.rows


def test_the_command_answers_for_unlabelled_files(command, saved_model, clothes, tmp_path):
    (tmp_path / "flat").mkdir()
    for name, x in zip(["=a.png", "b.png"], clothes[0], strict=False):
        Image.fromarray((x[0].numpy() * 255).astype(np.uint8)).save(tmp_path / "flat" / name)
    (tmp_path / "flat" / "c.png").write_text("not a picture")
    assert command("predict", saved_model, "flat").status == 2

    result = command("predict", saved_model, "flat", "--skip-damaged", "--json")
    content = json.loads(result.out)
    assert (content["kind"], content["samples"], content["clean"]) == ("predict", 2, None)
    assert [warning["code"] for warning in content["warnings"]] == ["skipped-images"]
    assert content["command"].endswith(" flat --skip-damaged")
    first, _ = csv.DictReader((tmp_path / "runs/predict/samples.csv").read_text().splitlines())
    assert (first["image"], first["label"], first["label_name"]) == ("'=a.png", "", "")
    assert first["prediction_name"] in command("predict", saved_model, "flat", "--skip-damaged").out
    assert "holds no audit" in command("compare", "runs/predict", "runs/predict-2").err


@pytest.mark.parametrize("given", [{"limit": 0}, {"batch_size": -1}, {"overwrite": True}])
def test_a_bad_setting_is_refused_by_its_flag(given):
    with pytest.raises(sparring.InputError, match=next(iter(given)).replace("_", "-")):
        predict("cnn-small", "fashion-mnist", **given)


@pytest.mark.slow
def test_two_ranks_give_the_answers_of_one(saved_model, tmp_path):
    """By torchrun's own command, where the other tests of ranks are forked."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    words = ["-m", "sparring", "predict", saved_model, "fashion-mnist", "--limit", "21", "--json"]
    out = subprocess.check_output([*torchrun, *words], cwd=tmp_path, timeout=300)
    alone = predict(saved_model, "fashion-mnist", limit=21)
    assert json.loads(out)["settings"]["ranks"] == 2
    shared = sparring.load_report(tmp_path / "runs/predict")
    assert [(row.index, row.prediction) for row in shared.rows] == [
        (row.index, row.prediction) for row in alone.rows
    ]


def test_labels_that_are_not_the_models_are_set_aside(linear):
    model = linear()
    report = predict(model, (model.x, ["eel"] * len(model.x)), classes=list("abcdefghij"))
    assert (report.clean, report.data.labelled) == (None, False)
    assert [row.prediction for row in report.rows] == model.y.tolist()
    assert "'eel'" in {each.code: each.message for each in report.warnings}["labels-not-used"]


def test_labels_that_count_from_one_are_named_as_the_cause(linear):
    model = linear()
    with pytest.raises(sparring.InputError, match="--label-shift -1"):
        predict(model, (model.x, torch.arange(len(model.x)) % 10 + 1))
