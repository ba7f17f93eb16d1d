import argparse
import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from sparring.core.errors import InputError
from sparring.loading.weights.checkpoints import read_checkpoint
from sparring.loading.weights.state_dicts import load_weights


def load_file(network, path):
    load_weights(network, read_checkpoint(path).find(network).state, path)


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.fixture
def state(net):
    return {key: value + 1 for key, value in net.state_dict().items()}


@pytest.mark.parametrize(
    "packed",
    [
        lambda s: s,
        lambda s: prefixed("module.", s),
        lambda s: prefixed("_orig_mod.module.", s),
        lambda s: {"state_dict": prefixed("model.", s), "epoch": 3},
        lambda s: {"model": s, "ema": {"a": torch.ones(1)}, "args": argparse.Namespace(lr=0.1)},
        lambda s: {"classifier": s, "best": np.float64(0.9), "loss": torch.tensor(0.1)},
        lambda s: {key: value for key, value in s.items() if "tracked" not in key},
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_usual_checkpoints_load(net, state, tmp_path, packed, zipped):
    torch.save(packed(state), tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    load_file(net, tmp_path / "w.pth")
    assert torch.equal(net[0].weight, state["0.weight"])
    assert torch.equal(net[1].running_var, state["1.running_var"])


def test_tied_weights_load_from_safetensors_under_any_file_name(tmp_path):
    def tied():
        pair = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        pair[1].weight = pair[0].weight
        return pair

    saved, fresh = tied(), tied()
    safetensors.torch.save_model(saved, tmp_path / "w.bin")
    load_file(fresh, tmp_path / "w.bin")
    torch.testing.assert_close(fresh.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n<!DOCTYPE html><html>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:1", "is a Git LFS pointer"),
        (b"", "is empty"),
        (b"Entry not found", "is not a weights file"),
    ],
)
def test_failed_downloads_are_named(tmp_path, content, message):
    (tmp_path / "w.pt").write_bytes(content)
    with pytest.raises(InputError, match=rf"w\.pt' {message}"):
        read_checkpoint(tmp_path / "w.pt")


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        safetensors.torch.save_file,
    ],
)
def test_half_a_file_is_named(state, tmp_path, save):
    path = tmp_path / "w.pt"
    save(state, path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"w\.pt is damaged"):
        read_checkpoint(path)


@pytest.mark.parametrize(
    ("packed", "message"),
    [
        (lambda s: {"model": nn.ReLU()}, "whole pickled model"),
        (lambda s: nn.Linear(2, 2), "whole pickled model"),
        (lambda s: list(s.values()), "no named weights"),
    ],
)
def test_other_pickles_are_refused(state, tmp_path, packed, message):
    torch.save(packed(state), tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        read_checkpoint(tmp_path / "w.pt")


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "5.bias"}, r"1 missing \(5\.bias\)"),
        (lambda s: {**s, "extra": torch.ones(1)}, r"1 unexpected \(extra\)"),
        (lambda s: {**s, "5.bias": torch.ones(7)}, r"5\.bias is \(7,\), not \(5,\)"),
    ],
)
def test_nothing_is_half_loaded(net, state, changed, message):
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(InputError, match=rf"'w\.pt' do not fit.*{message}"):
        load_weights(net, changed(state), "w.pt")
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)
