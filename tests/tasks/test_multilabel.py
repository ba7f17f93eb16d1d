"""A multi-label model's figures, beside torchmetrics'."""

import pytest
import torch

from sparring.core.stats import Stats
from sparring.tasks.multilabel import MultiLabel
from sparring.tasks.task import measured

TASK, GENERATOR = MultiLabel("abcde"), torch.Generator().manual_seed(0)
Y = (torch.rand(200, 5, generator=GENERATOR) < 0.8).float()


def summed(logits, y):
    return sum(measured(TASK, logits, TASK.goal(y, logits)), Stats())


def test_f1_leaves_out_unknown_labels():
    peer = pytest.importorskip("torchmetrics.functional.classification").multilabel_f1_score
    logits = 2 * Y - 1 + torch.randn(Y.shape, generator=GENERATOR)
    known = torch.rand(Y.shape, generator=GENERATOR) > 0.2
    metrics = TASK.metrics(summed(logits, Y.where(known, torch.nan)))
    for name, average in (("f1", "micro"), ("macro_f1", "macro")):
        expected = peer(logits, Y.long().where(known, -1), 5, average=average, ignore_index=-1)
        assert metrics[name] == pytest.approx(float(expected))


def test_training_prefers_a_weak_model_to_one_answer_for_all():
    weak = summed(2 * Y - 1 + 2 * torch.randn(Y.shape, generator=GENERATOR), Y)
    constant = summed(torch.ones_like(Y), Y)
    assert TASK.metrics(weak)["f1"] < TASK.metrics(constant)["f1"]
    assert TASK.merit(weak) > TASK.merit(constant) == 0
