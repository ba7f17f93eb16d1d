import threading
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

from sparring import InputError
from sparring.attacks import PGD, Pipeline
from tests.attacks.test_every_attack import every_attack


@pytest.fixture
def model():
    layers = nn.Flatten(), nn.Linear(108, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(16, 5))


@every_attack
@pytest.mark.parametrize("stages", [1, 4])
def test_the_examples_are_the_serial_attacks(attack, stages, model):
    batches = [torch.rand(rows, 3, 6, 6) for rows in (5, 0, 2)]
    with Pipeline(model, ["cpu"] * stages) as pipeline:
        found = list(pipeline.stream(attack, batches))
    for examples, x in zip(found, batches, strict=True):
        assert torch.equal(examples, attack(model, x))
    assert model.training


def test_one_runner_serves_any_eps_target_and_weights(model):
    x, y = np.random.default_rng(0).random((4, 3, 6, 6), np.float32), [0, 1, 2, 3]
    with Pipeline(model, ["cpu"] * 3) as pipeline:
        pipeline(PGD(0.1), x)
        threads = set(threading.enumerate())
        for attack, target in ((PGD(0.2, steps=2), None), (PGD(0.01, steps=7), 4)):
            nn.init.normal_(model[1].weight)
            examples = pipeline(attack, x, y, target=target)
            assert isinstance(examples, np.ndarray)
            assert np.array_equal(examples, attack(model, x, y, target=target))
        assert set(threading.enumerate()) == threads


def test_each_stage_takes_its_share_of_the_steps(model):
    passes = Counter()
    model.register_forward_hook(
        lambda _, given, __: passes.update([threading.current_thread().name] * (len(given[0]) == 5))
    )
    with Pipeline(model, ["cpu"] * 3) as pipeline:
        pipeline(PGD(0.1, steps=14, restarts=1), torch.rand(5, 3, 6, 6))
    assert sorted(passes.values()) == [5, 6, 6]


def test_a_stream_that_fails_or_is_given_up_leaves_nothing_behind(model):
    attack, x = PGD(0.1, steps=3), torch.rand(2, 3, 6, 6)
    with Pipeline(model, ["cpu"] * 2) as pipeline:
        with pytest.raises(InputError, match=r"pixels in \[0, 1\]"):
            list(pipeline.stream(attack, [x, 255 * x]))
        stream = pipeline.stream(attack, [1 - x] * 4)
        next(stream)
        with pytest.raises(InputError, match="middle of a stream"):
            pipeline(attack, x)
        stream.close()
        assert torch.equal(pipeline(attack, x), attack(model, x))
