"""Each attack against a known answer, or a peer."""

import pytest
import torch
import torch.nn.functional as F
from pyautoattack.autopgd_base import APGDAttack

from sparring.attacks import APGD, DDN, FGSM, FMN, PGD, CarliniWagner, Square
from sparring.attacks.apgd import checkpoints
from sparring.attacks.ascent import Schedule, ShrinkingAscent
from sparring.attacks.driver import walk
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.tasks.classification import ClassGoal
from sparring.threats import Ball


def standing(model, examples, y):
    return model(examples).argmax(1) == y


def test_fgsm_is_the_sign_of_the_cross_entropys_gradient(hardened, clothes):
    x, y = clothes[0].clone().requires_grad_(), clothes[1]
    (gradient,) = torch.autograd.grad(F.cross_entropy(hardened(x), y), x)
    expected = (x + 0.05 * gradient.sign()).clamp(0, 1)
    assert (FGSM(0.05)(hardened, x, y) == expected).float().mean() > 0.999


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    ("classes", "make"),
    [
        (2, FGSM),
        (2, PGD),
        (2, APGD),
        (5, lambda eps, norm: APGD(eps, norm=norm, loss="margin", rivals=4)),
    ],
)
def test_a_linear_model_falls_exactly_where_it_must(norm, classes, make, linear):
    model = linear(classes)
    distance = model.distance(norm)
    eps = distance.quantile(0.5).item()
    examples = make(eps, norm=norm)(model, model.x, model.y)
    assert torch.equal(standing(model, examples, model.y), distance > eps)


@pytest.mark.parametrize("norm", Square.norms)
def test_square_needs_no_gradient_to_come_close(norm, linear):
    model = linear(2)
    distance = model.distance(norm)
    eps = 3 if norm == "l0" else distance.median().item()  # the median is one pixel
    x, y = model.x[distance <= 0.6 * eps], model.y[distance <= 0.6 * eps]
    examples = Square(eps, norm=norm, steps=800)(FrozenScores(model), x, y)
    assert len(x) > 3
    assert not standing(model, examples, y).any()


class FrozenScores(torch.nn.Sequential):
    def forward(self, x):
        return super().forward(x).detach()


@pytest.mark.parametrize("attack", [DDN(), CarliniWagner(), *(FMN(norm=n) for n in FMN.norms)])
def test_minimal_attacks_find_the_true_distance(attack, linear):
    model = linear(2, count=20)
    examples = attack(model, model.x, model.y)
    assert not standing(model, examples, model.y).any()
    ratio = Ball(attack.norm, 0).distance(model.x, examples) / model.distance(attack.norm)
    assert ratio.min() > 0.9999
    assert ratio.median() < 1.03


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 1.5)])
def test_apgd_is_as_strong_as_the_original(norm, eps, hardened, clothes):
    x, y = clothes
    original = APGDAttack(
        hardened, n_iter=30, norm=norm.capitalize(), eps=eps, seed=0, device="cpu"
    )
    theirs = standing(hardened, original.perturb(x, y), y).sum()
    assert standing(hardened, APGD(eps, norm=norm, steps=30)(hardened, x, y), y).sum() <= theirs + 2


def test_apgd_checks_its_progress_where_the_paper_does():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


def test_restarts_merge_per_sample():
    class Cliff(torch.nn.Module):
        """Falls only from a start on one side, and the gradient leads away from the other."""

        def forward(self, x):
            side = x.flatten(1)[:, 0] - 0.5
            return torch.stack([torch.full_like(side, 0.05), side.maximum(-side / 10)], 1)

    x, y = 0.5 + 1e-4 * torch.rand(60, 1, 1, 2), torch.zeros(60, dtype=torch.int64)
    assert 15 < standing(Cliff(), PGD(0.1)(Cliff(), x, y), y).sum() < 45
    assert not standing(Cliff(), PGD(0.1, restarts=16)(Cliff(), x, y), y).any()


def test_an_approach_starts_outside_and_ends_on_a_linear_models_best_point(linear):
    model, ball, reached = linear(classes=2), Ball("l2", 0.2), []

    def watched(point):
        reached.append(ball.distance(model.x, point.detach()).max())
        return model(point)

    rows, goal = torch.arange(len(model.x)), ClassGoal(model.y)
    state = State(rows, model.x, goal, rows, model.x)
    point = walk(ShrinkingAscent(ball, Schedule(20, inertia=0.9), 20), Oracle(watched), state)
    slope = (model[1].weight[0] - model[1].weight[1]).norm()
    assert max(reached) > 1.5 * ball.eps
    assert ball.contains(model.x, point).all()
    torch.testing.assert_close(
        goal.lead(model(point)), goal.lead(model(model.x)) + 0.2 * slope, atol=1e-3, rtol=0
    )
