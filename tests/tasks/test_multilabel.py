"""A multi-label model's figures, beside torchmetrics'."""

import pytest
import torch

import sparring
from sparring.core.stats import Stats
from sparring.tasks.multilabel import MultiLabel
from sparring.tasks.task import measured
from tests.tasks import subjects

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


def near_and_far(**options):
    """Three labels that are on above a grey of 0.5, 0.49 and 0.48. One image has none known."""
    levels = torch.tensor([0.51, 0.9, 0.9, 0.9])
    y = torch.ones(4, 3).index_fill(0, torch.tensor(3), -1)
    model = subjects.linear([1.0] * 3, [-0.5, -0.49, -0.48])
    data = subjects.grey(levels), y
    return sparring.audit(model, data, 0.015, task="multilabel", effort="quick", **options)


def test_a_floor_on_f1_allows_for_every_label_of_a_broken_image():
    report = near_and_far(policy=[{"metric": "f1", "eps": 0.015, "min": n} for n in (0.75, 0.85)])
    assert [row.status for row in report.rows] == ["broken", "robust", "robust"]
    assert [(rule.passed, rule.value, rule.bound) for rule in report.policy.rules] == [
        (True, 16 / 17, 12 / 15),
        (False, 16 / 17, 12 / 15),
    ]


def test_a_rule_on_macro_f1_under_attack_is_refused():
    with pytest.raises(sparring.InputError, match="does not take macro_f1 to its worst"):
        near_and_far(policy=[{"metric": "macro_f1", "eps": 0.015, "min": 0.1}])


@pytest.mark.few_queries
@pytest.mark.parametrize("bias", [-9.0, 9.0])
def test_one_answer_for_every_image_holds_but_passes_no_gate(bias):
    x, y = subjects.classify().data
    y = torch.stack([y, 1 - y, y.masked_fill(torch.arange(len(y)) % 4 == 0, -1)], 1)
    given = {"task": "multilabel", "effort": "quick", "policy": [{"metric": "f1", "min": 0}]}
    model = subjects.linear([1.0] * 3, [bias] * 3)
    report = sparring.audit(model, (x, y), 0.01, fail_under=0, **given)
    assert (report.clean, report.results[0].broken) == (len(x), 0)
    outcomes = {rule.metric: rule for rule in report.policy.rules}
    assert (outcomes["f1"].passed, outcomes["robust"].passed) == (True, False)
    assert "one answer for all" in outcomes["robust"].message


def test_queries_give_metrics_at_the_points_found_and_no_rule_passes_on_them():
    report = near_and_far(queries=100, policy=[{"metric": "exact", "eps": 0.015, "min": 0}])
    assert [row.status for row in report.rows] == ["broken", "inconclusive", "inconclusive"]
    assert report.results[0].metrics["exact"] == pytest.approx(2 / 3)
    assert not report.policy.passed


@pytest.mark.parametrize("name", ["target", "nms_iou"])
def test_another_tasks_option_is_refused_though_it_is_0(name):
    with pytest.raises(sparring.InputError, match="is not for a multi-label model"):
        near_and_far(**{name: 0})
