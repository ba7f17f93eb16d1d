"""No task is guessed: a model's configuration or the labels settle it, or the run is refused."""

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring import InputError

X = torch.rand(24, 1, 8, 8, generator=torch.Generator().manual_seed(0))
FLAGS, VALUES = (X[:, 0, 0, :3] > 0.5).long(), X[:, 0, 0, :3]


def network(outputs, *ending):
    torch.manual_seed(1)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, outputs), *ending)


@pytest.mark.parametrize(
    ("model", "y", "options", "task"),
    [
        (network(3), FLAGS, {}, "multilabel"),
        (network(3), torch.eye(3).repeat(8, 1), {}, "classify"),
        (network(3), VALUES, {}, "regress"),
        (network(3, nn.Sigmoid()), VALUES, {}, "regress"),
        (network(3, nn.Sigmoid()), None, {"classes": list("abc")}, "multilabel"),
        (network(3), None, {"classes": list("abc")}, "classify"),
        (nn.Conv2d(1, 1, 1), X, {}, "regress"),
        (sparring.load_model(network(3), size=8, channels=1), FLAGS, {}, "multilabel"),
    ],
)
def test_what_settles_it(model, y, options, task):
    assert sparring.predict(model, (X, y), **options).task == task


@pytest.mark.parametrize(
    ("model", "y", "fitting"),
    [
        (network(3), None, "classify, multilabel, regress, embed"),
        (network(3, nn.Sigmoid()), None, "multilabel, regress, embed"),
        (network(3, nn.Sigmoid()), torch.arange(24) % 3, "multilabel, regress, embed"),
        (network(1), torch.arange(24), "classify, multilabel, regress"),
        (nn.Conv2d(1, 1, 1), None, "segment, regress"),
    ],
)
def test_otherwise_the_tasks_that_fit_are_named(model, y, fitting):
    with pytest.raises(InputError, match=rf"fit its outputs: {fitting}\."):
        sparring.audit(model, (X, y), 0.1)


def test_identities_are_not_taken_for_classes():
    y = torch.arange(24) % 6
    with pytest.raises(InputError, match=r"group the images by their labels.*embed"):
        sparring.audit(network(16), (X[y].lerp(X, 0.1), y), 0.1)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (VALUES, {}, "needs --tolerance"),
        (VALUES, {"tolerance": "1,2"}, "--tolerance has 2 values"),
        (VALUES, {"tolerance": 1, "threshold": 0.5}, "--threshold is not for"),
        (VALUES[:, :2], {"tolerance": 1}, "has 2 labels for each image"),
        (FLAGS, {"tolerance": 0}, "--tolerance is not for"),
        (FLAGS, {"threshold": 0}, "above 0"),
        (FLAGS[:, 0], {"task": "classify", "threshold": 0.5}, "--threshold is not for"),
        (FLAGS[:, 0], {"task": "embed", "threshold": 0.5}, "--threshold means nothing"),
        (FLAGS[:, 0], {"task": "embed", "certify": True}, "--certify is not for"),
        (torch.arange(24), {"task": "embed"}, "one with several images"),
        (None, {"task": "embed", "target": 1}, "the data has none"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(y, options, message):
    with pytest.raises(InputError, match=message):
        sparring.audit(network(3), (X, y), 0.1, **options)


@pytest.mark.blank_charts
@pytest.mark.few_queries
def test_a_saved_folder_knows_its_task(tmp_path):
    """Whole numbers would be read as classes."""
    np.savez(tmp_path / "counts.npz", x=X, y=np.arange(24))
    data, run, given = tmp_path / "counts.npz", tmp_path / "run", {"tolerance": 3}
    sparring.train("cnn-small", data, task="regress", recipe="natural", steps=2, out=run, **given)
    central = sparring.predict(run, data)
    shared = sparring.federate_audit(run, data, clients="iid:2", workers=1, **given).pooled
    assert (central.task, central.clean, shared.task) == ("regress", None, "regress")
    assert shared.metrics["mae"] == pytest.approx(central.metrics["mae"])


@pytest.mark.slow
def test_an_exported_file_knows_its_task(tmp_path):
    """Its class names would make it a classifier."""
    given = {"task": "multilabel", "classes": list("abc"), "size": 8, "channels": 1}
    sparring.export(network(3), tmp_path / "model.onnx", **given)
    assert sparring.predict(tmp_path / "model.onnx", X).task == "multilabel"


@pytest.mark.blank_charts
@pytest.mark.few_queries
def test_a_classifier_gets_a_head_for_the_labels():
    model = sparring.load_model(network(5), size=8, channels=1, classes=list("abcde"))
    given = {"task": "multilabel", "recipe": "natural", "steps": 1, "threshold": "0.1,0.2,0.3"}
    report = sparring.train(model, (X, FLAGS), **given)
    assert report.trained_model(X).shape == (24, 3)
    assert report.audit.settings.threshold == [0.1, 0.2, 0.3]
