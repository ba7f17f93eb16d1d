from pathlib import Path

import pytest

from sparring.cli.config import with_config


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("train cnn-small fashion-mnist --lr 0.1", "--learning-rate"),
        ("train cnn-small fashion-mnist --config lr.toml", "'learning-rate'"),
        ("train fashion-mnist net.py:build --eps 0.1", "MODEL comes before DATA"),
        ("train fashion-mnist cnn-small --eps 0.1", "MODEL comes before DATA"),
        ("audit half fashion-mnist --eps 0.1", "--out half --resume"),
    ],
)
def test_a_slip_is_answered_with_its_mend(command, words, hint):
    Path("lr.toml").write_text("lr = 0.1")
    Path("net.py").write_text("from torch import nn\ndef build(): return nn.Sequential(nn.ReLU())")
    Path("half/progress").mkdir(parents=True)
    Path("half/progress/checkpoint.pt").touch()
    result = command(*words.split())
    assert result.status == 2
    assert hint in result.err


@pytest.mark.parametrize(("key", "flag"), [("epochs", "--steps"), ("steps", "--epochs")])
def test_the_command_lines_length_replaces_the_files(key, flag, tmp_path):
    (tmp_path / "a.toml").write_text(f"{key} = 3")
    words = ["train", "cnn", "photos", "--config", str(tmp_path / "a.toml"), flag, "5"]
    assert with_config(words) == words
