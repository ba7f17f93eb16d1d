import os
import pickle
import struct

import numpy as np
import pytest
import torch

from sparring.core.errors import InputError
from sparring.data import LabelOptions, open_source

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), np.uint8)


def record(image, *labels):
    return bytes(labels) + IMAGES[image].tobytes()


def test_cifar_10(load, tmp_path):
    (tmp_path / "data_batch_1.bin").write_bytes(record(0, 1) + record(1, 0))
    (tmp_path / "data_batch_2.bin").write_bytes(record(2, 2))
    (tmp_path / "test_batch.bin").write_bytes(record(1, 2))
    (tmp_path / "batches.meta.txt").write_text("airplane\nautomobile\nbird\n\n")
    batch = load(tmp_path, split="train")
    assert torch.equal(batch.x, torch.tensor(IMAGES) / 255)
    assert batch.y.tolist() == [1, 0, 2]
    assert load(tmp_path / "test_batch.bin").y.tolist() == [2]
    assert open_source(tmp_path).own_classes().names == ("airplane", "automobile", "bird")


def test_cifar_100_gives_the_fine_label(load, tmp_path):
    (tmp_path / "test.bin").write_bytes(record(0, 19, 99) + record(1, 3, 42))
    batch = load(tmp_path)
    assert torch.equal(batch.x, torch.tensor(IMAGES[:2]) / 255)
    assert batch.y.tolist() == [99, 42]


@pytest.mark.parametrize(
    ("name", "message"),
    [("test_batch.bin", "whole number of 3073-byte"), ("test_batch", "not a pickled dict")],
)
def test_half_files_are_refused(tmp_path, name, message):
    (tmp_path / name).write_bytes(record(0, 1)[:-1])
    with pytest.raises(InputError, match=message):
        open_source(tmp_path)


def pickled(path, protocol=2, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))


@pytest.mark.parametrize("protocol", range(6))
def test_torchvisions_root_folder(load, tmp_path, protocol):
    folder, rows = tmp_path / "cifar-10-batches-py", IMAGES.reshape(3, -1)
    pickled(folder / "data_batch_1", protocol, data=np.asfortranarray(rows[:2]), labels=[1, 0])
    pickled(folder / "data_batch_2", protocol, data=rows[2:], labels=list(np.array([2])))
    pickled(folder / "test_batch", protocol, data=rows[1:2], labels=np.array([2], ">i4"))
    pickled(folder / "batches.meta", protocol, label_names=["ant", b"bee", "cow"])
    (tmp_path / "cifar-10-python.tar.gz").touch()
    batch = load(tmp_path, split="train")
    assert torch.equal(batch.x, torch.tensor(IMAGES) / 255)
    assert batch.y.tolist() == [1, 0, 2]
    assert load(tmp_path).y.tolist() == load(folder / "test_batch").y.tolist() == [2]
    assert open_source(tmp_path).own_classes().names == ("ant", "bee", "cow")


def test_a_batch_as_python_2_wrote_it(load, tmp_path):
    content = (
        b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\n"
        b"K\x00\x85U\x01b\x87R(K\x01K\x03M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", IMAGES.size)
        + IMAGES.tobytes()
        + b"tbU\x06labels](K\x03K\x08K\x00eu."
    )
    (tmp_path / "test_batch").write_bytes(content)
    batch = load(tmp_path)
    assert torch.equal(batch.x, torch.tensor(IMAGES) / 255)
    assert batch.y.tolist() == [3, 8, 0]


def test_pickled_cifar_100_gives_either_label(load, tmp_path):
    pickled(
        tmp_path / "test",
        data=IMAGES.reshape(3, -1),
        fine_labels=[2, 0, 1],
        coarse_labels=[1, 0, 0],
    )
    pickled(tmp_path / "meta", fine_label_names=list("abc"), coarse_label_names=list("AB"))
    assert load(tmp_path).y.tolist() == [2, 0, 1]
    coarse = open_source(tmp_path, options=LabelOptions(label_column="coarse_labels"))
    assert (load(coarse).y.tolist(), coarse.own_classes().names) == ([1, 0, 0], ("A", "B"))


def test_a_pickle_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    pickled(tmp_path / "test_batch", data=IMAGES.reshape(3, -1), extra=MakesAFolder())
    with pytest.raises(InputError, match=r"mkdir.*could run code"):
        open_source(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"data": np.array([None]), "labels": [0]}), "does not hold numbers"),
        (pickle.dumps({"data": IMAGES.reshape(3, -1), "labels": [0]}), "3 images but 1 'labels'"),
        (pickle.dumps({"labels": [0]}), "no array 'data'"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "LONG_BINPUT"),  # would size a table of 32 GiB
    ],
    ids=["objects", "few labels", "no images", "a huge index"],
)
def test_other_pickles_are_refused(tmp_path, content, message):
    (tmp_path / "test_batch").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_source(tmp_path)
