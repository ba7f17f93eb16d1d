"""A checkpoint gives its tensors, and cannot make its reader take more memory than it is worth."""

import codecs
import io
import pickle
import tarfile
import tracemalloc
import zipfile

import pytest
import torch

from sparring.core.errors import InputError
from sparring.loading.weights.pickles import unpickle


class Calls:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


def tensors():
    eye, scales = torch.eye(3), torch.full((3,), 0.5)
    return {
        "expanded": torch.arange(3).expand(2, 3),
        "coo": eye.to_sparse(),
        "csr": eye.to_sparse_csr(),
        "quantised": torch.quantize_per_tensor(eye, 0.5, 1, torch.qint8),
        "by channel": torch.quantize_per_channel(eye, scales, scales.long(), 0, torch.qint8),
    }


@pytest.mark.parametrize(("zipped", "forced"), [(True, "0"), (False, "0"), (True, "1")])
def test_tensors_of_every_kind(tmp_path, monkeypatch, zipped, forced):
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", forced)
    torch.save(tensors(), tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(unpickle(tmp_path / "w.pt")[0], tensors(), atol=0, rtol=0)


def test_calls_that_would_fill_memory_are_not_made(tmp_path):
    text = "a" * 10**5
    calls = [Calls(bytearray, 10**8), *(Calls(codecs.encode, text, "latin1") for _ in range(1000))]
    torch.save({"w": torch.ones(1), "calls": calls}, tmp_path / "w.pt")
    tracemalloc.start()
    try:
        assert list(unpickle(tmp_path / "w.pt")[0]) == ["w"]
        assert tracemalloc.get_traced_memory()[1] < 1e7
    finally:
        tracemalloc.stop()


def doubled(times):
    value = torch.ones(1)
    for _ in range(times):
        value = {"a" * 100: value, "b" * 100: value}
    return value


@pytest.mark.parametrize(
    "content",
    [doubled(40), {"pixel_mean": torch.ones(1).expand(10**11)}],
    ids=["shared entries", "a repeating view"],
)
def test_a_small_file_that_unfolds_is_refused(tmp_path, content):
    torch.save(content, tmp_path / "w.pt")
    with pytest.raises(InputError, match="unfolds to far more"):
        unpickle(tmp_path / "w.pt")


def test_an_archive_that_unfolds_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.loading.weights.pickles._ALLOWANCE", 0)
    with zipfile.ZipFile(tmp_path / "w.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w/data.pkl", bytes(10**6))
    with pytest.raises(InputError, match="unfolds to far more"):
        unpickle(tmp_path / "w.pt")


def test_an_index_that_would_size_a_huge_table_is_refused(tmp_path):
    (tmp_path / "w.pt").write_bytes(b"\x80\x02}r\xff\xff\xff\x7f.")
    with pytest.raises(InputError, match="LONG_BINPUT"):
        unpickle(tmp_path / "w.pt")


def test_containers_that_torch_would_run_or_unpack_are_refused(tmp_path):
    torch.jit.script(torch.nn.ReLU()).save(tmp_path / "script.pt")
    with pytest.raises(InputError, match="it is TorchScript"):
        unpickle(tmp_path / "script.pt")
    with tarfile.open(tmp_path / "old.pt", "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"), io.BytesIO(pickle.dumps(0)))
    with pytest.raises(InputError, match="it is a tar file"):
        unpickle(tmp_path / "old.pt")
