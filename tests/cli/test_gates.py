import json

import numpy as np
import pytest
import torch
from PIL import Image

import sparring
from sparring import InputError
from sparring.report.judging import judged
from sparring.report.policy import read_policy

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

NET = """
import torch
class Net(torch.nn.Module):
    def __init__(self, least=0.5):
        super().__init__()
        self.least = least
    def forward(self, x):
        lead = 10 * (x.mean((1, 2, 3)) - self.least)
        return torch.stack([-lead, lead], 1)
def blunt():
    return Net(0.82)
"""
USUAL = ("--eps", 0.01, "--effort", "quick")


@pytest.fixture
def audit(command, tmp_path):
    """Audits a model that is right, and robust, on all of 40 grey images."""
    (tmp_path / "net.py").write_text(NET)
    y = np.arange(40) % 2
    levels = (np.arange(40) + 190 * y).astype("uint8")
    x = np.broadcast_to(levels[:, None, None, None], (40, 1, 8, 8))
    np.savez("all.npz", x=x, y=y)
    np.savez("one.npz", x=x[:1], y=y[:1])
    np.savez("bare.npz", x=x)
    for number, image in enumerate(x):
        (tmp_path / "files" / str(y[number])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(f"files/{y[number]}/{number}.png")
    shape = ("--size", 8, "--channels", 1)
    return lambda *words, net="Net": command("audit", f"net.py:{net}", *words, *USUAL, *shape)


def test_the_models_own_answers_pass_only_where_the_user_says_so(audit, command):
    words = ("bare.npz", "--task", "classify", "--fail-under", 0.9)
    missed = audit(*words, "--out", "own")
    assert (missed.status, "--no-labels" in missed.err) == (1, True)
    assert command("compare", "own", "own/report.json", "--fail-drop", 0.1).status == 2
    assert audit(*words, "--no-labels").status == 0
    federated = ("federate", "audit", "net.py:Net", *words, *USUAL, "--clients", "iid:2")
    assert command(*federated, "--workers", 1).status == 1
    assert command(*federated, "--workers", 1, "--no-labels").status == 0


def test_unread_images_count_against_the_model(audit, command, tmp_path):
    assert audit("files", "--out", "whole").status == 0
    for number in (0, 2, 4, 6):
        (tmp_path / f"files/0/{number}.png").write_text("version https://git-lfs")
    assert audit("files", "--skip-damaged", "--fail-under", 0.9, "--out", "part").status == 0
    missed = audit("files", "--skip-damaged", "--fail-under", 0.91)
    assert (missed.status, "4 images were not read" in " ".join(missed.err.split())) == (1, True)
    assert sparring.compare(["whole", "part"]).worst_drop() == 4 / 40


def test_a_comparison_on_few_shared_images_is_no_gate(audit):
    audit("all.npz", "--out", "old"), audit("one.npz", "--out", "new")
    with pytest.raises(InputError, match="share only 1 of 40 images"):
        sparring.compare(["old", "new"]).worst_drop()


def test_a_fall_in_clean_accuracy_is_a_drop(audit, command):
    for net in ("Net", "blunt"):  # at this eps neither has a robust image
        command("audit", f"net.py:{net}", "all.npz", "--eps", 0.9, "--out", net)
    report = sparring.compare(["Net", "blunt"])
    assert [(run.clean, run.robust) for run in report.runs] == [(40, [0]), (30, [0])]
    assert report.worst_drop() == 0.25
    assert command("compare", "Net", "blunt", "--fail-drop", 0.2).status == 1


def test_training_images_are_counted_one_by_one_in_any_container(audit, command, tmp_path):
    data = np.load("all.npz")
    x, y = torch.tensor(data["x"]), torch.tensor(data["y"])
    plain = {"recipe": "natural", "steps": 2, "test_data": (x[30:], y[30:])}
    run = sparring.train("cnn-small", (x[:9], y[:9]), **plain, out="first")
    assert run.audit.data.trained_on == 0
    assert sparring.predict(run.trained_model, (x, y)).samples == 40

    def overlap(*model):
        done = command("audit", *model, "files", "--eps", 0, "--fail-under", 0, "--json")
        assert done.status == 1
        return json.loads(done.out)["data"]["trained_on"]

    assert overlap("first") == 9
    assert overlap("--weights", "first/model.safetensors", "cnn-small") == 9
    sparring.train("first", (x[5:14], y[5:14]), **plain, out="second")
    assert overlap("second") == 14
    both = sparring.federate_audit("second", (x, y), 0.01, clients="iid:2", workers=1, fail_under=0)
    assert (both.pooled.data.trained_on, both.policy.passed) == (14, False)


def test_a_stray_copy_counts_as_broken(linear):
    network = linear(count=200)
    report = sparring.audit(network, (network.x, network.y), 0)
    stray = report.model_copy(update={"data": report.data.model_copy(update={"trained_on": 2})})
    policy = read_policy([{"metric": "robust", "min": least} for least in (0.99, 0.995)])
    assert [rule.passed for rule in judged(policy, stray.figures()).rules] == [True, False]
