import pytest
import torch
from torch import nn

import sparring

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

LEAK = "tested-on-training-data"
X = torch.rand(30, 1, 4, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(30) % 3


def train(data=(X, Y), **changes):
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    return sparring.train(network, data, recipe="natural", steps=2, **changes)


def messages(report):
    return {warning.code: warning.message for warning in report.warnings}


def test_the_classifier_normalises_and_the_network_does_not():
    report = train(mean=0.5, std=0.25, classes=["a", "b", "c"])
    torch.testing.assert_close(
        report.trained_model(X), report.trained_model.network((X - 0.5) / 0.25)
    )
    assert report.trained_model.classes.names == ("a", "b", "c")
    assert sparring.audit(report.trained_model, (X, Y), 0).model == report.audit.model
    assert "may have seen" in messages(report)["test-data-held-out"]
    assert LEAK not in messages(report)


def test_test_images_that_were_trained_on_are_counted():
    report = train((X[:9], Y[:9]), test_data=(X[7:12], Y[7:12]))  # too few to hold any out
    assert messages(report)[LEAK].startswith("2 of 5 test images are")


@pytest.mark.parametrize("limit", [None, 20])
def test_auditing_a_run_on_its_own_training_data_warns(limit, tmp_path):
    sparring.train("cnn-small", (X, Y), recipe="natural", steps=2, limit=limit, out=tmp_path)
    assert sparring.load_report(tmp_path).trained_model is None
    assert LEAK in messages(sparring.audit(tmp_path, (X, Y), 0))
    assert LEAK in messages(sparring.audit(tmp_path, (X, Y), 0, limit=5, seed=1))
    assert LEAK not in messages(sparring.audit(tmp_path, (1 - X, Y), 0, limit=5))


def test_an_exported_file_passes_no_gate_on_its_own_training_data(tmp_path):
    pytest.importorskip("onnxscript")
    sparring.train("cnn-small", (X, Y), recipe="natural", steps=2, out=tmp_path / "run")
    file = sparring.export(tmp_path / "run", tmp_path / "model.onnx")
    seen = sparring.audit(file, (X, Y), 0, limit=5, fail_under=0)
    assert messages(seen)[LEAK].startswith("The model was trained on 24 of this data's 30 images")
    assert not seen.policy.passed
    assert sparring.audit(file, (1 - X, Y), 0, limit=5, fail_under=0).policy.passed
    digests = sparring.load_model(tmp_path / "run").trained_on
    assert not any(each.encode() in file.read_bytes() for each in digests)


def test_a_new_head_cannot_be_frozen():
    with pytest.raises(sparring.InputError, match="'1', the new last layer"):
        train((X, Y % 2), freeze="1")


def test_the_new_head_note_gives_the_cause():
    assert "Class 0 has no images" in messages(train((X, Y + 1)))["new-head"]
    renamed = train((X, list("xyz") * 10), classes=["a", "b", "c"])
    assert "names differ" in messages(renamed)["new-head"]
