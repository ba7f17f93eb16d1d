"""Which weights a checkpoint gives, and what is said about the rest of it."""

import argparse
import collections
import copy
import datetime
import enum
import fractions
import functools
import json
import os
import pathlib
import pickle
import sys
import types

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from sparring.core.errors import InputError
from sparring.loading import load_model
from sparring.loading.file_kinds import split_key, weights_file
from sparring.loading.weights.checkpoints import Checkpoint, read_checkpoint


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def layers(count=1):
    more = [nn.Linear(4, 4) for _ in range(count - 1)]
    return nn.Sequential(nn.Flatten(), nn.Linear(12, 4), *more)


def filled(value):
    return {"1.weight": torch.full((4, 12), float(value)), "1.bias": torch.arange(4.0)}


def module_of(state):
    network = layers()
    network.load_state_dict(state)
    return network


RIGHT, OTHER = filled(1), filled(2)


@pytest.fixture
def load(tmp_path):
    def run(content, key="", network=None, save=torch.save, **options):
        save(content, tmp_path / "w.pt")
        weights = f"{tmp_path / 'w.pt'}{key}"
        return load_model(network or layers(), weights=weights, data_shape=(3, 2, 2), **options)

    return run


def assert_right(model):
    torch.testing.assert_close(dict(model.network.state_dict()), RIGHT, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("library", "content"),
    [
        ("timm", {"state_dict": OTHER, "state_dict_ema": RIGHT}),
        ("timm", {"model": OTHER, "model_ema": {"n_averaged": 3, **under("module.", RIGHT)}}),
        ("Lightning", {"state_dict": RIGHT, "current_model_state": OTHER}),
        (
            "Lightning",
            {
                "callbacks": {"Averaging": {"average_model_state": under("net.", OTHER)}},
                "state_dict": under("net.", RIGHT),
                "pytorch-lightning_version": "2.5.0",
            },
        ),
        ("MMEngine", {"meta": {}, "ema_state_dict": under("module.", OTHER), "state_dict": RIGHT}),
        ("Ultralytics", {"model": module_of(OTHER), "ema": module_of(RIGHT), "updates": 9}),
    ],
)
def test_a_librarys_own_choice_is_taken_and_told(load, tmp_path, library, content):
    model = load(content)
    assert_right(model)
    assert f"as {library} does. The file holds other weights" in dict(model.notes)["weights-chosen"]
    assert str(tmp_path) not in str(model.notes)


@pytest.mark.parametrize("raw", ["state_dict", "model"])
@pytest.mark.parametrize("averaged", ["state_dict_ema", "model_ema"])
@pytest.mark.parametrize("average", [RIGHT, None])
def test_the_choice_is_timms(load, tmp_path, raw, averaged, average):
    timm = pytest.importorskip("timm")
    model, theirs = load({raw: under("module.", OTHER), averaged: average}), layers()
    timm.models.load_checkpoint(theirs, str(tmp_path / "w.pt"))
    torch.testing.assert_close(model.network.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ({"teacher": RIGHT, "student": under("module.", OTHER)}, ("teacher", "student")),
        ({"state_dict": OTHER, "swa_state_dict": RIGHT}, ("swa_state_dict", "state_dict")),
        ({"model": OTHER, "ema": RIGHT}, ("ema", "model")),
        ({"model": OTHER, "ema": types.SimpleNamespace(shadow=RIGHT)}, ("ema.shadow", "model")),
        ({"state_dict": OTHER, "ema_state_dict": RIGHT}, ("ema_state_dict", "state_dict")),
        ({"folds": [RIGHT, OTHER]}, ("folds.0", "folds.1")),
        ({**RIGHT, **under("ema.", OTHER)}, ("", "ema")),
        ({**under("module.", RIGHT), **under("module.ema.", OTHER)}, ("", "module.ema")),
        (
            {"state_dict": under("a.", RIGHT) | under("b.", OTHER), "pytorch-lightning_version": 2},
            ("state_dict.a", "state_dict.b"),
        ),
    ],
)
def test_where_nothing_settles_it_the_sets_are_listed_and_a_key_chooses(load, content, keys):
    with pytest.raises(InputError, match="2 sets of weights") as refusal:
        load(content)
    assert all(repr(key) in str(refusal.value) for key in keys)
    model = load(content, f":{keys[0]}")
    assert_right(model)
    assert [code for code, _ in model.notes] == ["weights-chosen"]
    assert torch.equal(load(content, f":{keys[1]}").network[1].weight, OTHER["1.weight"])


@pytest.mark.parametrize("key", [":net", ":state_dict.net", ":state_dict/net", ":net."])
def test_a_key_overrules_the_library_and_may_be_part_of_a_prefix(load, key):
    assert_right(load({"state_dict": under("net.", RIGHT), "state_dict_ema": OTHER}, key))


def test_a_key_in_safetensors(load):
    content = copy.deepcopy(under("a.", OTHER) | under("b.", RIGHT))
    assert_right(load(content, ":b", save=safetensors.torch.save_file))


def test_a_key_that_names_no_network_is_refused(load):
    with pytest.raises(InputError, match=r"no weights under 'ema'\. It has: model"):
        load({"model": RIGHT}, ":ema")
    with pytest.raises(InputError, match="2 missing"):
        load({"model": RIGHT, "critic": {"w": torch.ones(1)}}, ":critic")


def test_colons_in_a_files_own_name(tmp_path):
    if sys.platform != "win32":
        (tmp_path / "12:30").mkdir()
        (path := tmp_path / "12:30" / "acc:0.9.pt").touch()
        assert split_key(path) == (path, None)
        assert split_key(pathlib.Path(f"{path}:ema")) == (path, "ema")
        assert weights_file(f"{path}:ema") == path
    absent = pathlib.Path(r"C:\runs\w.pt")
    assert split_key(absent) == (absent, None)


def test_equal_copies_and_sets_for_another_network_are_no_choice(load):
    assert load({"best": RIGHT, "last": copy.deepcopy(RIGHT)}).notes == ()
    wider = {"1.weight": torch.ones(9, 12), "1.bias": torch.ones(9)}
    assert_right(load({"teacher": wider, "student": RIGHT}))


@pytest.mark.parametrize(
    "average", [{"shadow_params": list(OTHER.values())}, {"1.weight": OTHER["1.weight"]}]
)
def test_an_average_that_cannot_be_loaded_is_not_passed_over(load, average):
    with pytest.raises(InputError, match=r"averaged weights.*w\.pt:model"):
        load({"model": RIGHT, "ema": average})
    assert_right(load({"model": RIGHT, "ema": average}, ":model"))


def test_lightning_settles_nothing_inside_its_state_dict(load):
    state = under("model.", RIGHT) | {"ema.shadow": torch.ones(52)}
    with pytest.raises(InputError, match="averaged weights"):
        load({"state_dict": state, "pytorch-lightning_version": "2.5.0"})


def test_torchs_averaged_model(load):
    averaged = torch.optim.swa_utils.AveragedModel(module_of(RIGHT))
    model = load(averaged.state_dict())
    assert_right(model)
    assert "n_averaged" in dict(model.notes)["weights-left-over"]


@pytest.mark.parametrize("prefix", ["", "model.", "module._orig_mod.net."])
@pytest.mark.parametrize("extra", ["criterion.weight", "centres", "train_acc.total", "total_ops"])
def test_other_tensors_are_left_out_with_a_note(load, prefix, extra):
    optimiser = {"state": {0: {"exp_avg": torch.ones(4)}}, "param_groups": []}
    model = load({"state_dict": {**under(prefix, RIGHT), extra: torch.ones(4)}, "opt": optimiser})
    assert_right(model)
    assert "holds 1 tensor that" in dict(model.notes)["weights-left-over"]
    assert extra in dict(model.notes)["weights-left-over"]


WORDS = st.lists(st.sampled_from(["model", "module", "net", "_orig_mod", "1", "a"]), max_size=4)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(WORDS, WORDS)
def test_the_network_is_found_under_any_prefix(prefix, beside):
    tensors = under("".join(f"{word}." for word in prefix), RIGHT)
    tensors[".".join(["other", *beside, "count"])] = torch.ones(3)
    assert Checkpoint("w.pt", tensors).find(layers()).state == RIGHT


def test_sets_that_differ_only_under_names_that_the_caller_maps():
    old = {"1.bias": RIGHT["1.bias"], "1.kernel": RIGHT["1.weight"]}
    tensors = under("a.", old | {"1.kernel": OTHER["1.weight"]}) | under("b.", old)
    with pytest.raises(InputError, match="2 sets of weights"):
        Checkpoint("w.pt", tensors).find(layers(), renamed=True)
    assert Checkpoint("w.pt", tensors, "b").find(layers(), renamed=True).state == old


def test_wrappers_inside_the_names_and_in_the_network():
    network = nn.ModuleDict({"features": layers()})
    for stored in ("features.module.", "features._orig_mod."):
        assert Checkpoint("", under(stored, RIGHT)).find(network).state == under("features.", RIGHT)
    network = nn.ModuleDict({"module": layers(), "second": layers()})
    state = under("module.", RIGHT) | under("second.", OTHER)
    assert Checkpoint("", under("module.", state)).find(network).state == state


@pytest.mark.parametrize("prefix", ["", "model."])
@pytest.mark.parametrize(
    "more",
    [
        layers(2).state_dict(),
        {"1.lora_A": torch.ones(2, 12)},
        {"head_dist.weight": torch.ones(4, 4)},
        {"dist_token": torch.ones(1, 1, 4)},
    ],
)
def test_a_larger_network_is_refused(load, prefix, more):
    with pytest.raises(InputError, match=r"do not fit the network: \d unexpected"):
        load({"state_dict": under(prefix, RIGHT | more), "loss": torch.ones(1)})


@pytest.mark.parametrize(("own", "after"), [("0", "1"), ("backbone", "head")])
def test_a_network_that_was_chained_to_another_layer_needs_a_key(load, own, after):
    content = under(f"{own}.", RIGHT) | under(f"{after}.", nn.Linear(4, 2).state_dict())
    with pytest.raises(InputError, match="do not fit"):
        load(content)
    assert_right(load(content, f":{own}"))


class Settings(dict):
    pass


class History(list):
    pass


class Stage(enum.Enum):
    FIT = 1


class Slotted:
    __slots__ = ("rate",)

    class Inner:
        pass


def clutter():
    owner, slotted = argparse.Namespace(out=pathlib.Path("runs/a"), stage=Stage.FIT), Slotted()
    owner.child, slotted.rate = types.SimpleNamespace(owner=owner), fractions.Fraction(1, 3)
    return {
        "args": owner,
        "hyper_parameters": Settings(a=slotted, b=Slotted.Inner(), loss=nn.CrossEntropyLoss()),
        "history": [History([0.1, "a"]), collections.defaultdict(list, a=[1]), {Stage.FIT: {1}}],
        "arrays": [np.eye(3), np.float32(1), np.array(["a"]), np.array([{}]), np.zeros(0)],
        "random": [np.random.default_rng(0), np.random.RandomState(0).get_state()],
        "other": [
            datetime.datetime(2020, 1, 1),
            pathlib.PureWindowsPath("C:/a"),
            range(3),
            b"\xff",
        ],
        "calls": [functools.partial(torch.optim.SGD, lr=1), torch.float16, torch.device("cpu")],
        "recent": collections.deque([1, 2]),
    }


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_objects_of_any_class_beside_the_weights(load, protocol, zipped):
    save = functools.partial(
        torch.save, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped
    )
    model = load({**clutter(), "model": module_of(RIGHT).state_dict(keep_vars=True)}, save=save)
    assert_right(model)
    assert model.notes == ()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint16, torch.bool])
def test_tensors_are_read_as_torch_reads_them(tmp_path, dtype):
    view = (torch.rand(4, 6) * 9).to(dtype).T[1:]
    view.remark = "an attribute"
    torch.save({"view": view, "out": tmp_path}, tmp_path / "w.pt")
    read = read_checkpoint(tmp_path / "w.pt").tensors["view"]
    assert (read.dtype, read.tolist()) == (dtype, view.tolist())


class Calls:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def leave_a_mark(path):
    pathlib.Path(path).touch()


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_no_pickled_code_runs(load, tmp_path, protocol):
    mark, save = tmp_path / "mark", functools.partial(torch.save, pickle_protocol=protocol)
    assert_right(load({"model": RIGHT, "x": Calls(leave_a_mark, str(mark))}, save=save))
    for call in (Calls(os.mkdir, str(mark)), Calls(open, str(mark), "w"), Calls(mark.touch)):
        with pytest.raises(InputError, match="would run code"):
            load({"model": RIGHT, "x": call}, save=save)
    assert not mark.exists()


MEAN, STD = torch.tensor([0.5, 0.25, 0.125]), torch.tensor([0.25, 0.5, 0.75])
FLAGS = "--mean 0.5,0.25,0.125 --std 0.25,0.5,0.75"


def with_layer(mean=MEAN, std=STD):
    scale = {"new_mean": mean.view(3, 1, 1), "new_std": std.view(3, 1, 1)}
    state = under("normalizer.", scale) | under("model.", RIGHT)
    return {"model": under("module.", state | under("attacker.", state))}


@pytest.mark.parametrize(
    "content",
    [
        with_layer(),
        {"0.mean": MEAN.view(1, 3, 1, 1), "0.std": STD.view(1, 3, 1, 1), **under("1.", RIGHT)},
        {"pixel_mean": MEAN, "pixel_std": STD, **RIGHT},
    ],
)
def test_a_stored_normalising_layer_is_applied(load, content):
    model, x = load(content), torch.rand(2, 3, 2, 2)
    expected = module_of(RIGHT)((x - MEAN.view(3, 1, 1)) / STD.view(3, 1, 1))
    torch.testing.assert_close(model(x), expected)
    assert FLAGS in dict(model.notes)["stored-normalisation"]
    torch.testing.assert_close(load(content, mean=[0], std=[1])(x), module_of(RIGHT)(x))


class Normalising(nn.Sequential):
    def forward(self, x):
        return super().forward((x - 0.5) / 0.25)


@pytest.mark.parametrize(
    ("content", "network"),
    [
        (with_layer(), Normalising(*layers())),
        (with_layer(MEAN * 255, STD * 255), None),
        ({"model": RIGHT, "mean": MEAN.numpy(), "std": STD.numpy()}, None),
        ({"model": RIGHT, "mean": list(MEAN.numpy()), "std": list(STD.numpy())}, None),
        ({"model": RIGHT, "args": argparse.Namespace(mean=MEAN.tolist(), std=STD.tolist())}, None),
    ],
)
def test_a_mean_and_std_that_may_not_apply_are_asked_about(load, content, network):
    with pytest.raises(InputError, match=FLAGS):
        load(content, network=network)
    assert_right(load(content, network=network, mean=MEAN.tolist(), std=STD.tolist()))


def test_a_record_of_what_the_network_applies_itself_is_not_applied_again(load):
    network = layers()
    network.register_buffer("mean", MEAN.clone())
    network.register_buffer("std", STD.clone())
    content = {"model": network.state_dict(), "mean": MEAN.tolist(), "std": STD.tolist()}
    assert load(content, network=network).normalisation() == (None, None)


def test_other_means_are_no_normalisation(load):
    chosen = {"mean": None, "mu": 0.1, "sigma": 0.25, "noise_mean": 0, "noise_std": 0.1}
    model = load({"model": RIGHT, "acc_mean": 0.9, "acc_std": 0.1, "args": chosen})
    assert (model.notes, model.normalisation()) == ((), (None, None))


@pytest.mark.parametrize("name", ["cnn-small", "timm:test_resnet", "torchvision:squeezenet1_1"])
def test_named_networks_take_a_key_and_keep_the_note(tmp_path, name):
    library, _, architecture = name.partition(":")
    if library == "timm":
        network = pytest.importorskip("timm").create_model(architecture, num_classes=3)
    elif library == "torchvision":
        network = pytest.importorskip("torchvision").models.get_model(architecture, num_classes=3)
    else:
        from sparring.nets import SmallCNN

        network = SmallCNN(channels=3, classes=3, size=(32, 32))
    state = network.state_dict()
    content = {"a": {key: tensor + 1 for key, tensor in state.items()}, "b": under("net.", state)}
    torch.save(content, tmp_path / "w.pt")
    model = load_model(name, weights=f"{tmp_path}/w.pt:b", size=(32, 32), channels=3, device="cpu")
    torch.testing.assert_close(model.network.state_dict(), state)
    assert "'b.net' were taken" in dict(model.notes)["weights-chosen"]


def test_the_choice_reaches_the_report(command):
    pathlib.Path("net.py").write_text(
        "from torch import nn\ndef build(): return nn.Sequential(nn.Flatten(), nn.Linear(4, 4))"
    )
    np.savez("data.npz", x=np.eye(4, dtype="float32").reshape(4, 2, 2), y=np.arange(4))
    sets = [{"1.weight": sign * torch.eye(4), "1.bias": torch.zeros(4)} for sign in (-1, 1)]
    torch.save(dict(zip(("state_dict", "state_dict_ema"), sets, strict=True)), "w.pt")
    done = command("predict", "net.py:build", "data.npz", "--weights", "w.pt", "--json")
    warnings = {each["code"]: each["message"] for each in json.loads(done.out)["warnings"]}
    assert "'state_dict_ema' were taken, as timm does" in warnings["weights-chosen"]
