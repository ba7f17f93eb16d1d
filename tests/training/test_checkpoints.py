import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from sparring import InputError
from sparring.core.errors import RunError
from sparring.training import fit, loop

SETTINGS = {"steps": 12, "batch_size": 5, "augment": ["flip"]}


@pytest.fixture
def run(data, dense, descent, tmp_path):
    """Trains a network that draws from torch's own generator, calling `during` at step 7."""

    def run(during=lambda: None, **changes):
        net = dense(nn.BatchNorm1d(8), nn.Dropout(), nn.AlphaDropout(changes.pop("drawn", 0.2)))
        recipe = descent(net, torch.optim.Adam, schedule=lambda done: 0.1 * (1 - done))
        given = {"data": data, "out": tmp_path / "run", "checkpoint_every": 3} | SETTINGS | changes
        losses = fit(recipe, **given, progress=lambda title, done, total: done == 7 and during())
        return net.state_dict(), losses

    return run


def crash():
    raise ZeroDivisionError


def test_a_crashed_run_resumes_bit_for_bit(run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(crash)
    with pytest.raises(InputError, match="resume=True"):
        run()
    assert_close(run(resume=True), run(out=tmp_path / "unbroken"), rtol=0, atol=0)


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(RunError, match="last checkpoint is whole"):
            run(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1])))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.glob("run/progress/*")] == ["checkpoint.pt"]
    assert_close(run(resume=True), run(out=tmp_path / "unbroken"), rtol=0, atol=0)


def test_resuming_refuses_any_change(run, data):
    run()
    for name, value in {"steps": 13, "seed": 1, "data": (1 - data[0], data[1])}.items():
        with pytest.raises(InputError, match=f"changed: {name}"):
            run(resume=True, **{name: value})


@pytest.mark.parametrize(
    ("content", "message"),
    [({"format": 3}, "newer Sparring"), ({"format": 1}, "damaged"), (Path("code"), "damaged")],
)
def test_a_checkpoint_that_cannot_be_used_is_refused(content, message, run, tmp_path):
    (tmp_path / "run/progress").mkdir(parents=True)
    torch.save(content, tmp_path / "run/progress/checkpoint.pt")
    with pytest.raises(InputError, match=message):
        run(resume=True)


def test_a_checkpoint_of_format_1_resumes(run, tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "run")
    steps = []
    resumed = run(lambda: steps.append(7), resume=True, drawn=0)
    assert steps == [7]
    unbroken = run(out=tmp_path / "unbroken", drawn=0)
    # BatchNorm cancels the bias before it, so Adam moves that by rounding errors, which differ
    # between the processor that wrote the checkpoint and this one.
    for weights, _ in (resumed, unbroken):
        del weights["1.bias"], weights["2.running_mean"]
    assert_close(resumed, unbroken, rtol=0, atol=1e-4)


def test_resuming_refuses_a_changed_recipe(data, dense, descent, tmp_path):
    fit(descent(dense()), data, steps=1, out=tmp_path)
    changed = {
        "networks": descent(dense(nn.Linear(8, 8))),
        "frozen weights": descent(dense(), freeze=["*.bias"]),
        "optimisers": descent(dense(), torch.optim.Adam),
        "learning rates": descent(dense(), lambda weights, rate: torch.optim.SGD(weights, 50)),
    }
    for name, recipe in changed.items():
        with pytest.raises(InputError, match=f"changed: {name}"):
            fit(recipe, data, steps=1, out=tmp_path, resume=True)


def test_only_the_runs_own_leftovers_are_removed(run, tmp_path):
    own = ["progress/.checkpoint.pt.0.partial", ".model.safetensors.0.partial"]
    foreign = [".notes.0.partial", "other/progress/.checkpoint.pt.0.partial"]
    for name in own + foreign:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    run(out=tmp_path)
    assert [name for name in own + foreign if (tmp_path / name).exists()] == foreign


@pytest.mark.parametrize(("echo", "saved_at"), [(60, 8), (-1, 6)])
def test_a_second_signal_aborts_only_if_it_is_late(echo, saved_at, run, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_ECHO", echo)
    with pytest.raises(KeyboardInterrupt):
        run(lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    step = torch.load(tmp_path / "run/progress/checkpoint.pt")["state"]["tally"]["step"]
    assert step == saved_at
