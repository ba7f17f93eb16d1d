import io
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

from sparring.core.errors import InputError
from sparring.data import open_source

Y = np.array([0, 2, 1, 1, 0, 2])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_rows_come_back_in_any_order(prepare, tmp_path, x, save, order):
    save(tmp_path / "a.npz", client=Y, x=np.asarray(x, order=order), y=Y)
    batch = prepare(tmp_path / "a.npz").batch([5, 0, 3])
    assert torch.equal(batch.x, torch.tensor(x[[5, 0, 3]]) / 255)
    assert batch.y.tolist() == [2, 0, 1]


def test_a_bare_npy(load, tmp_path, x):
    np.save(tmp_path / "a.npy", x)
    assert load(tmp_path / "a.npy").digests == load(x).digests


def test_splits_inside_the_file(load, tmp_path, x):
    np.savez(tmp_path / "a.npz", x_train=x[:4], y_train=Y[:4], x_test=x[4:], y_test=Y[4:])
    assert load(tmp_path / "a.npz").y.tolist() == [0, 2]
    assert load(tmp_path / "a.npz", split="train").y.tolist() == [0, 2, 1, 1]


def test_other_names_are_reported(tmp_path, x):
    np.savez(tmp_path / "a.npz", x=x, mean=[0.5])
    assert open_source(tmp_path / "a.npz").notes[0][0] == "labels-not-used"
    np.savez(tmp_path / "a.npz", photos=x)
    with pytest.raises(InputError, match=r"no array 'x', only \['photos'\]"):
        open_source(tmp_path / "a.npz")


def test_pickles_are_refused(tmp_path, x):
    np.savez(tmp_path / "a.npz", x=x, y=Y.astype(object))
    with pytest.raises(InputError, match="pickled"):
        open_source(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("shape", "message"), [((10**6, 3, 999, 999), "limit is 256 GiB"), ((99, 8, 8), "too short")]
)
def test_a_header_that_lies_is_refused(tmp_path, shape, message):
    member = io.BytesIO()
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member, header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", member.getvalue())
    with pytest.raises(InputError, match=message):
        open_source(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "damage", [lambda b: b[:700], lambda b: b"<html>", lambda b: b[:700] + b"oops" + b[704:]]
)
def test_a_damaged_file_is_named(load, tmp_path, x, damage):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, x=x)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"a\.npz is damaged"):
        load(path, skip_damaged=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_array_is_never_held_in_memory(prepare, tmp_path, save):
    save(tmp_path / "a.npz", x=np.zeros((500, 3, 160, 160), np.uint8))  # 38 MB
    tracemalloc.start()
    try:
        images = prepare(tmp_path / "a.npz")
        images.batch([499, 0])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6e6
