import numpy as np
import pytest
import torch

from sparring.core.errors import InputError
from sparring.data import open_source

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
    [("test_batch.bin", "whole number of 3073-byte"), ("test_batch", "binary version")],
)
def test_half_files_and_pickles_are_refused(tmp_path, name, message):
    (tmp_path / name).write_bytes(record(0, 1)[:-1])
    with pytest.raises(InputError, match=message):
        open_source(tmp_path)
