import pytest
import torch

from sparring.core.errors import InputError
from sparring.loading import choose_device


def pretend_gpus(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)


def test_without_a_gpu(monkeypatch):
    pretend_gpus(monkeypatch, 0)
    assert choose_device(None) == choose_device("cpu:0") == torch.device("cpu")
    for name in ("cuda", "cuda:0", "meta"):
        with pytest.raises(InputError, match="not available"):
            choose_device(name)


def test_each_rank_takes_its_own_gpu(monkeypatch):
    pretend_gpus(monkeypatch, 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device(None) == choose_device("cuda") == torch.device("cuda:1")
    assert choose_device("cuda:0") == torch.device("cuda:0")
    with pytest.raises(InputError, match="last GPU is cuda:1"):
        choose_device("cuda:2")
