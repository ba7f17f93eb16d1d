import json
import subprocess
import sys

import onnxruntime
import pytest
import torch
from torch import nn

from sparring.commands.export.run import export
from sparring.core.errors import InputError
from sparring.core.preprocessing import Preprocessing
from sparring.loading import load_model


def network(*more):
    layers = [nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 2), nn.Dropout()]
    return nn.Sequential(*layers, *more)


def test_the_file_takes_plain_pixels_at_any_batch_size(tmp_path, capfd):
    net, names = network(nn.Softmax(1)), ["cat", "émeu 🐦"]
    path = export(net, tmp_path / "m.onnx", mean=0.5, std=0.25, size=4, classes=names)
    assert (list(tmp_path.iterdir()), capfd.readouterr().out, net.training) == ([path], "", True)
    assert __file__.encode() not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    for rows in (1, 3):
        x = torch.rand(rows, 3, 4, 4)
        [scores] = session.run(["probabilities"], {"images": x.numpy()})
        torch.testing.assert_close(torch.from_numpy(scores), net.eval()((x - 0.5) / 0.25))
    assert json.loads(session.get_modelmeta().custom_metadata_map["names"]) == names
    again = load_model(path)
    assert (list(again.classes.names), again.probabilities, again.notes) == (names, True, ())


def test_a_file_is_replaced_only_when_asked(tmp_path, command):
    (path := tmp_path / "m.onnx").write_text("mine")
    (names := tmp_path / "names.txt").write_text("a\nb\n")
    words = ("export", "cnn-small", path, "--size", "8x4", "--channels", 1, "--classes", names)
    refused = command(*words)
    assert (refused.status, "--overwrite" in refused.err, path.read_text()) == (2, True, "mine")
    done = command(*words, "--overwrite")
    assert (done.status, done.out.startswith("Wrote")) == (0, True)
    assert load_model(path).preprocessing == Preprocessing(1, (8, 4))
    with pytest.raises(InputError, match=r"FILE\.onnx"):
        export("cnn-small", tmp_path / "m.pt")


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


@pytest.mark.parametrize(("last", "message"), [(Branching, "cannot be"), (Noisy, "differently")])
def test_an_unfaithful_file_is_never_written(last, message, tmp_path, capfd):
    with pytest.raises(InputError, match=message):
        export(network(last()), tmp_path / "m.onnx", size=4)
    assert (list(tmp_path.iterdir()), capfd.readouterr()) == ([], ("", ""))


def test_the_command_imports_no_torch():
    check = "import sys, sparring.cli; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
