"""`--resume` knows a model by what it computes."""

from pathlib import Path

import pytest
import torch
from torch import nn

import sparring
from sparring import InputError
from sparring.core.plans import refuse_changes
from sparring.report.names import OUTPUTS
from sparring.search import auditor

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

CLIENTS = {"clients": "iid:4", "workers": 1}
RUNS = {
    "audit": {"eps": 0.01, "effort": "quick"},
    "patch": {"area": 0.1, "budget": 200, "checkpoint_every": 1},
    "train": {"recipe": "natural", "steps": 4, "learning_rate": 1e-3, "checkpoint_every": 1},
    "federate_audit": CLIENTS,
    "federate_personalize": {**CLIENTS, "epochs": 1},
    "federate_train": {**CLIENTS, "recipe": "natural", "rounds": 2},
}


class Edited(nn.Module):
    """The same weights, under code that no reading of the module would find."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    @staticmethod
    def _after(scores):
        return scores

    def forward(self, x):
        return self._after(self.inner(x))


def edit(monkeypatch, after):
    monkeypatch.setattr(Edited, "_after", staticmethod(after))


def halfway(title, done, total):
    if title.startswith(("Auditing", "Training", "Area", "Personalising")) and done >= total / 2:
        raise KeyboardInterrupt


@pytest.fixture
def world(linear, monkeypatch):
    monkeypatch.setattr(auditor.Auditor, "chunk_size", 16)
    # Exporting the user's own network takes seconds.
    monkeypatch.setattr("sparring.loading.saved.folder.to_onnx", lambda model: None)
    return linear(classes=3, count=64)


@pytest.fixture
def run(world, tmp_path):
    def run(name, model=None, *, is_finished=True, **options):
        given = RUNS[name] | options | {"out": tmp_path, "resume": True}
        model, data = model or Edited(world), (world.x, world.y)
        if is_finished:
            return getattr(sparring, name)(model, data, **given)
        with pytest.raises(KeyboardInterrupt):
            getattr(sparring, name)(model, data, **given, progress=halfway)
        return None

    return run


@pytest.mark.parametrize("name", RUNS)
def test_other_outputs_from_the_same_weights_are_refused(name, run, monkeypatch):
    for is_finished in (False, True):
        run(name, is_finished=is_finished)
        with monkeypatch.context() as patch:
            edit(patch, lambda scores: 1.05 * scores)
            with pytest.raises(InputError, match="changed: model"):
                run(name)
    run(name)


def test_a_weight_that_the_images_do_not_show_is_noticed(run, world):
    run("audit")
    world[1].weight.data[0, 0] += 1e-6
    with pytest.raises(InputError, match="changed: model"):
        run("audit")


def test_other_code_for_the_same_outputs_resumes(run, monkeypatch):
    run("audit", is_finished=False)
    edit(monkeypatch, lambda scores: scores * (1 + 1e-6))
    assert run("audit", batch_size=3).samples == 64


@pytest.mark.parametrize(("name", "option"), [("audit", "surrogate"), ("patch", "others")])
def test_a_further_model_is_known_too(name, option, run, world, monkeypatch):
    run(name, world, **{option: Edited(world)})
    edit(monkeypatch, torch.neg)
    with pytest.raises(InputError, match=f"changed: .*{option}"):
        run(name, world, **{option: Edited(world)})


@pytest.mark.parametrize("generator", [None, torch.Generator()], ids=["global", "own"])
def test_a_random_model_resumes_unless_it_has_changed(generator, run, monkeypatch):
    def noise(scores):
        return 0.05 * torch.randn(scores.shape, generator=generator)

    edit(monkeypatch, lambda scores: scores + noise(scores))
    for _ in range(3):
        run("audit", limit=2)
    edit(monkeypatch, lambda scores: noise(scores) - scores)
    with pytest.raises(InputError, match="changed: model"):
        run("audit", limit=2)


def test_another_device_may_round_otherwise(run, tmp_path, monkeypatch):
    run("audit", limit=2)
    edit(monkeypatch, lambda scores: 1.008 * scores)
    with pytest.raises(InputError, match="changed: model"):
        run("audit", limit=2)
    (tmp_path / OUTPUTS).write_text((tmp_path / OUTPUTS).read_text().replace("cpu", "cuda"))
    run("audit", limit=2)


@pytest.mark.parametrize(
    ("name", "is_finished"),
    [("patch", True)]
    + [(name, end) for name in ("audit", "train", "federate_audit") for end in (False, True)],
)
def test_a_run_that_kept_no_outputs_is_checked_by_its_answers(
    name, is_finished, run, tmp_path, monkeypatch, as_at_82bcc34
):
    run(name, is_finished=is_finished)
    as_at_82bcc34(tmp_path)
    with monkeypatch.context() as patch:
        edit(patch, torch.neg)
        with pytest.raises(InputError, match="changed: model"):
            run(name)
    run(name)


def test_a_saved_copy_of_a_report_knows_its_weights(run, world, tmp_path):
    run("audit", limit=2).save(tmp_path, overwrite=True)
    run("audit", limit=2)
    world[1].weight.data[0, 0] += 1e-6
    with pytest.raises(InputError, match="changed: model"):
        run("audit", limit=2)


def test_only_a_fact_that_was_stored_can_have_changed():
    now = {"model": {"mean": [0.5], "fit": "crop", "revision": "abc"}}
    for before in ({}, {"fit": None, "revision": None}):
        refuse_changes(Path(), {"model": before}, now)
    for before in ({"fit": "stretch"}, {"mean": None}):
        with pytest.raises(InputError, match="changed: model"):
            refuse_changes(Path(), {"model": before}, now)


def test_each_resume_finishes_a_chunk_however_short_the_time(run, tmp_path):
    run("audit", time_limit=1e-6)
    counts = [run("audit", time_limit=1e-6).samples for _ in range(4)]
    assert counts == [16, 32, 48, 64]
    assert not (tmp_path / "progress").exists()
