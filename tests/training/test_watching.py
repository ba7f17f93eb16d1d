"""Averaging, the best weights, and resuming, through `sparring.train` on a tiny network."""

import math

import pytest
import torch
from torch import nn

import sparring
from sparring import InputError
from sparring.training import Recipe

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

X = torch.rand(100, 1, 4, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(100) % 3
BRIEF = {"recipe": "natural", "steps": 10, "test_limit": 2, "size": 4, "channels": 1}


def train(network, **changes):
    return sparring.train(network, (X, Y), **BRIEF | changes)


def test_averaging_takes_other_buffers_as_they_stand(dense):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(()))
            self.register_buffer("mask", torch.tensor(-math.inf))

        def forward(self, x):
            self.count = self.count + self.training
            return x + self.mask.exp()

    report = train(dense(Counting(), nn.BatchNorm1d(8)), batch_size=8)
    counting, norm = report.trained_model.network[2:4]
    assert counting.count == norm.num_batches_tracked == report.kept_step == 10
    assert counting.mask == -math.inf


def test_patience_ends_a_plateau(dense):
    report = train(dense(), learning_rate=1e-12, patience=2)
    assert report.steps == report.kept_step == 4  # the warm-up's two steps do not count


def test_one_class_for_every_image_raises_the_alarm_and_is_not_kept():
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    data = X * 0.1 + 0.9 * (torch.arange(16) == Y[:, None]).view_as(X), Y
    network[1].weight.data, network[1].bias.data = -torch.eye(3, 16), torch.zeros(3)  # never right

    def recipe(model):
        def phase(step):
            return {"model": -model.network[1].bias[0] * (step.done > 0.5)}

        optimiser = torch.optim.SGD(model.parameters(), 100)
        return Recipe(networks={"model": model}, optimisers=optimiser, phases=[phase])

    report = sparring.train(network, data, **BRIEF | {"recipe": recipe})
    assert report.validation_samples == 10
    assert report.checks[-1].clean > report.checks[5].clean
    assert report.kept_step == 5
    assert "collapse" in {warning.code for warning in report.warnings}


@pytest.mark.parametrize(
    ("constant", "images", "warns"),
    [
        ((0, 0.6), 100, False),  # it had not learnt yet
        ((0.3, 0.6), 100, False),  # it recovered
        ((0, 1), 100, True),
        ((0, 1), 30, False),  # too few to tell
    ],
)
def test_only_a_collapse_that_lasts_is_reported(constant, images, warns):
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 3, bias=False))
    data = (X * 0.1 + 0.9 * (torch.arange(16) == Y[:, None]).view_as(X))[:images], Y[:images]

    def recipe(model):
        def phase(step):  # never right, and in the end always, but for a while all scores are 0
            scale = 0 if constant[0] < step.done < constant[1] else 1 if step.done > 0.6 else -1
            model.network[1].weight.data.copy_(scale * torch.eye(3, 16))
            return {"model": 0 * model(step.x).sum()}

        optimiser = torch.optim.SGD(model.parameters(), 1)
        return Recipe(networks={"model": model}, optimisers=optimiser, phases=[phase])

    report = sparring.train(network, data, **BRIEF | {"recipe": recipe, "average": False})
    found = [warning.message for warning in report.warnings if warning.code == "collapse"]
    assert [each.endswith("Try a lower --learning-rate.") for each in found] == [True] * warns


def test_a_finished_run_is_given_back_only_for_the_same_question(dense, tmp_path):
    lines, same = [], {"steps": 2, "out": tmp_path, "resume": True}
    first = train(dense(), **same, log=lines.append)
    again = train(dense(), **same, log=lines.append)
    assert (again.model_dump(), again.rows) == (first.model_dump(), first.rows)
    assert sum("afresh" in line for line in lines) == 1
    with pytest.raises(InputError, match="other images"):
        train(dense(), **same, test_limit=3)
    with pytest.raises(InputError, match=r"changed: steps \(it was 2\)\. .* as MODEL"):
        train(dense(), **same | {"steps": 50})  # which would also bring augmentation


def test_resuming_refuses_a_custom_recipe_with_another_rate(dense, descent, tmp_path):
    def at(rate):
        return lambda model: descent(model, lambda weights, _: torch.optim.SGD(weights, rate))

    with pytest.raises(ZeroDivisionError):
        train(dense(), recipe=at(0.1), out=tmp_path, log=lambda line: 1 / 0)
    with pytest.raises(InputError, match="changed: learning rates"):
        train(dense(), recipe=at(0.2), out=tmp_path, resume=True)
