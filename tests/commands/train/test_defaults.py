"""When pgd gets a warm start and Muon, and that a resumed run keeps what it began with."""

import json
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch.testing import assert_close

import sparring
from sparring import InputError
from sparring.commands.train.run import TrainRun
from sparring.commands.train.settings import TrainOptions

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

X, Y = torch.rand(50, 1, 6, 6, generator=torch.Generator().manual_seed(0)), torch.arange(50) % 2
USUAL = {"data": (X, Y), "eps": 0.1, "steps": 12, "batch_size": 12, "test_limit": 1}
USUAL |= {"model": "cnn-small", "no_images": True}


def settled(**changes):
    run = TrainRun(TrainOptions.checked(**USUAL | changes))
    run.prepare()
    return run.settings.warm_start, run.settings.attack_steps, run.settings.optimiser


def train(**changes):
    report = sparring.train(**USUAL | changes)
    return report.settings, report.trained_model and report.trained_model.network.state_dict()


def crashed(out, **changes):
    def progress(title, done, total):
        assert (title, done) != ("Training", 7), "crash"

    with pytest.raises(AssertionError, match="crash"):
        train(out=out, checkpoint_every=3, progress=progress, **changes)


class Flipping(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x.flip(2) if torch.rand(()) < 0.5 else x, y


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (True, 3, "muon")),
        ({"data": torch.utils.data.TensorDataset(X, Y)}, (True, 3, "muon")),
        ({"optimiser": "adamw"}, (True, 3, "adamw")),
        ({"attack_steps": 3}, (False, 3, "muon")),
        ({"steps": 4}, (False, 5, "muon")),
        ({"recipe": "trades"}, (False, 5, "adamw")),
        ({"recipe": "natural", "optimiser": "muon"}, (False, None, "muon")),
    ],
)
def test_the_defaults_follow_the_run(changes, expected):
    assert settled(**changes) == expected


def test_a_trained_model_keeps_adamw(saved_model):
    given = {"model": saved_model, "data": "fashion-mnist", "limit": 100}
    assert settled(**given) == (True, 3, "adamw")


def test_what_rules_out_a_warm_start_is_named(monkeypatch):
    lines = []
    assert settled(data=Flipping(X, Y), log=lines.append)[:2] == (False, 5)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1000))
    assert settled(log=lines.append)[:2] == (False, 5)
    assert "use --augment" in lines[0]
    assert "there is room for" in lines[1]


def test_a_warm_start_resumes_bit_for_bit_even_with_less_memory(tmp_path, monkeypatch):
    unbroken = train(augment="shift,flip")[1]
    crashed(tmp_path, augment="shift,flip")
    with pytest.raises(InputError, match="warm_start"):
        train(augment="shift,flip", out=tmp_path, resume=True, attack_steps=3)
    monkeypatch.setattr("sparring.commands.train.inputs._MOST_PERTURBATIONS", 0)
    assert_close(
        train(augment="shift,flip", out=tmp_path, resume=True)[1], unbroken, rtol=0, atol=0
    )


def test_a_run_from_before_these_defaults_goes_on_as_it_began(as_at_82bcc34, tmp_path):
    def without_new(settings):
        return {k: v for k, v in settings.items() if k not in ("optimiser", "warm_start")}

    then, path = {"attack_steps": 5, "optimiser": "adamw"}, tmp_path / "progress/checkpoint.pt"
    crashed(tmp_path, **then)
    stored = torch.load(path)
    plan = json.dumps(without_new(json.loads(stored["plan"])))
    torch.save(stored | {"format": 1, "plan": plan}, path)
    with pytest.raises(InputError, match=r"optimiser \(it was adamw\)"):
        train(out=tmp_path, resume=True, optimiser="muon")
    settings, weights = train(out=tmp_path, resume=True)
    assert_close(weights, train(**then)[1], rtol=0, atol=0)

    report = json.loads((tmp_path / "report.json").read_text())
    report["settings"] = without_new(report["settings"])
    (tmp_path / "report.json").write_text(json.dumps(report))
    as_at_82bcc34(tmp_path)
    assert train(out=tmp_path, resume=True)[0] == settings
