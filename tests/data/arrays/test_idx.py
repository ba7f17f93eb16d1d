import gzip
import struct

import numpy as np
import pytest
import torch

from sparring.core.errors import InputError
from sparring.data import open_source


def idx(array, shape=None):
    shape = shape or array.shape
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + array.tobytes()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_both_splits(load, tmp_path, x, suffix, pack):
    raw = tmp_path / "MNIST" / "raw"
    raw.mkdir(parents=True)
    y = np.arange(6, dtype=np.uint8)
    for prefix, rows in (("train", slice(4)), ("t10k", slice(4, 6))):
        (raw / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(x[rows, 0])))
        (raw / f"{prefix}-labels.idx1-ubyte{suffix}").write_bytes(pack(idx(y[rows])))
    batch = load(tmp_path)
    assert torch.equal(batch.x, torch.tensor(x[4:, :1]) / 255)
    assert batch.y.tolist() == [4, 5]
    assert load(raw, split="train").y.tolist() == [0, 1, 2, 3]
    assert load(raw / f"train-images-idx3-ubyte{suffix}").y.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda x: b"<html>", "does not start as an IDX file"),
        (lambda x: idx(x)[:9], "ends inside its header"),
        (lambda x: idx(x)[:-1], "too short"),
        (lambda x: idx(x, (6, 8, 9)), "too long"),
        (lambda x: idx(x, (2**31, 28, 28)), "20,000,000 rows"),
        (lambda x: gzip.compress(idx(x, (60_000, 28, 28))), "too short"),
        (lambda x: gzip.compress(idx(x, (7, 8, 10))), "not what its header declares"),
        (lambda x: gzip.compress(idx(x) + bytes(10**6)), "not what its header declares"),
        (lambda x: gzip.compress(idx(x))[:-20], "damaged or incomplete"),
    ],
)
def test_damage_is_named(load, tmp_path, x, content, message):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(content(x[:, 0]))
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_several_sets_are_not_guessed_between(tmp_path, x):
    for kind in ("digits", "letters"):
        (tmp_path / f"emnist-{kind}-test-images-idx3-ubyte").write_bytes(idx(x[:, 0]))
    with pytest.raises(InputError, match="several sets"):
        open_source(tmp_path)
