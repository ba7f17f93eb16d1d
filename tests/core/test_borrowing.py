import random

import numpy as np
import pytest
import torch
from torch import nn

from sparring.core.borrowing import borrowed, full_precision, kept_random_state


def test_modes_and_buffers_come_back_after_an_exception():
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout().eval())

    def misuse():
        with borrowed(model):
            assert not any(part.training for part in model.modules())
            model[0].running_mean += 1
            raise KeyError

    with pytest.raises(KeyError):
        misuse()
    assert [part.training for part in model] == [True, False]
    assert not model[0].running_mean.any()


def test_gradients_and_float32_whatever_the_caller_set():
    model = nn.Linear(2, 2)
    with torch.inference_mode(), torch.autocast("cpu"), borrowed(model):
        output = model(torch.ones(1, 2))
    assert output.requires_grad
    assert output.dtype == torch.float32


def test_all_three_generators_are_seeded_and_restored():
    def draws():
        return random.random(), np.random.rand(), torch.rand(()).item()

    with kept_random_state(1):
        expected = draws()
    with kept_random_state(1):
        with kept_random_state(2):
            assert draws() != expected
        assert draws() == expected


def test_tf32_is_off_inside_and_restored_outside():
    before = torch.backends.cudnn.conv.fp32_precision
    with full_precision():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before
