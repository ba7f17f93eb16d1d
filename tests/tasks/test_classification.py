import pytest
import torch
import torch.nn.functional as F

from sparring.tasks.classification import ClassGoal, dlr, predict, rivals
from sparring.tasks.goal import loss as cross_entropy
from sparring.tasks.goal import margin

NAN, INF = float("nan"), float("inf")


def test_the_best_rival_is_taken_per_sample_when_all_logits_are_negative():
    scores = torch.tensor([[-1.0, -5.0, -2.0], [-4.0, -9.0, -3.0]])
    label = torch.tensor([0, 2])
    assert margin(scores, ClassGoal(label)).tolist() == [-1.0, -1.0]
    assert rivals(scores, label, 9).tolist() == [[2, 1], [0, 1]]


def test_a_targeted_goal_must_beat_every_class():
    goal = ClassGoal(torch.tensor([0]), torch.tensor([1]), targeted=True)
    assert goal.lead(torch.tensor([[0.0, 1.0, 3.0]])).item() == -2
    assert not goal.met_by(torch.tensor([2]))


def test_a_nan_is_no_prediction_and_no_success():
    prediction = predict(torch.tensor([[0, NAN, 1], [0, INF, 1], [0, -INF, 1]]))
    assert prediction.tolist() == [-1, -1, 2]
    assert ClassGoal(torch.zeros(3, dtype=torch.int64)).met_by(prediction).tolist() == [0, 0, 1]


def test_log_odds_give_cross_entropy_and_keep_a_gradient_where_it_has_none():
    scores, label = torch.randn(6, 4), torch.randint(4, (6,))
    expected = F.cross_entropy(scores, label, reduction="none")
    torch.testing.assert_close(F.softplus(cross_entropy(scores, ClassGoal(label))), expected)

    sure = torch.tensor([[1000.0, 0.0, -5.0]], requires_grad=True)
    cross_entropy(sure, ClassGoal(torch.tensor([0]))).backward()
    assert sure.grad[0, 0] == -1


def test_dlr_has_the_papers_values_at_any_scale_and_shift():
    scores, label = torch.tensor([[5.0, 3.0, 1.0, -1.0]]), torch.tensor([0])
    for same in (scores, 1000 * scores - 7):
        assert dlr(same, ClassGoal(label)).item() == pytest.approx(-2 / 4)
        assert dlr(same, ClassGoal(label, torch.tensor([2]))).item() == pytest.approx(-4 / 5)
