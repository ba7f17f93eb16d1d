import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparring
from examples import gan
from sparring.threats import Ball, Patch
from sparring.training import Step, fit, recipes

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


@pytest.fixture(scope="module")
def tempting():
    """One row tells the class nine times in ten. The rest always do, but by less than eps."""
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(800) % 2
    side = (2 * y - 1).view(-1, 1, 1, 1)
    x = 0.5 + 0.05 * side + 0.01 * torch.randn(800, 1, 8, 8, generator=generator)
    told = torch.where(torch.rand(800, 1, 1, 1, generator=generator) < 0.9, side, -side)
    x[:, :, :1, :2] = 0.5 + 0.5 * told
    return x, y


@pytest.mark.parametrize(
    ("norm", "eps"), [("linf", 0.1), pytest.param("l2", 0.6, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "recipe",
    [name for name in recipes.RECIPES if name not in ("patch", "noise", "locator", "fare")],
)
def test_hardening_trades_weak_features_for_the_robust_one(recipe, norm, eps, tempting):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    given = {"recipe": recipe, "norm": norm, "steps": 150, "learning_rate": 0.05, "mean": 0.5}
    audit = sparring.train(network, tempting, eps=eps, std=1, **given).audit
    robust = audit.results[0].robust / audit.samples
    assert robust < 0.3 if recipe == "natural" else robust > 0.7


def test_a_model_that_gets_past_the_warm_attack_is_caught(tempting, monkeypatch):
    """As in catastrophic overfitting, the loss in training falls while the robustness goes."""
    harmless = Ball("linf", 1e-6)
    monkeypatch.setattr(
        recipes.Choices, "ball_at", lambda self, step: self.ball if step.done < 0.4 else harmless
    )
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    report = sparring.train(network, tempting, 0.1, steps=150, learning_rate=0.05, mean=0.5, std=1)
    (collapse,) = (each for each in report.warnings if each.code == "collapse")
    assert report.settings.warm_start
    assert "Try --attack-steps" in collapse.message
    assert report.audit.results[0].robust > 0.7 * report.audit.samples


@pytest.mark.slow
def test_patch_training_makes_a_fresh_patch_fail(tempting):
    def fooled(**recipe):
        network = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2))
        given = {"steps": 150, "learning_rate": 0.02, "mean": 0.5, "std": 1}
        report = sparring.train(network, tempting, **given, **recipe)
        (result,) = sparring.patch(
            report.trained_model, tempting, 0.15, target=0, budget=200
        ).results
        return result.success / result.samples

    assert fooled(recipe="patch", area=0.15) < 0.15 < 0.5 < fooled(recipe="natural")


def test_the_patch_recipe_trains_on_the_worst_patch(linear):
    net = linear(classes=2).requires_grad_()
    model = sparring.load_model(net, size=6, channels=3).train()
    threat = Patch(torch.ones(3, 3), (6, 6), 0.25, rotate=0, region=(0, 0, 0.5, 0.5))
    recipe = recipes.patch(model, recipes.Choices(Ball("linf", 0), 1, 3, patch=threat))
    loss = recipe.phases[0](Step(x=net.x, y=net.y, keys=torch.arange(40), done=0))["model"]
    worst, uphill = net.x.clone(), (net[1].weight[1 - net.y] > net[1].weight[net.y]).view_as(net.x)
    worst[..., :3, :3] = uphill[..., :3, :3]
    assert loss.item() == pytest.approx(F.cross_entropy(net(worst), net.y).item(), rel=1e-4)


@pytest.fixture
def losses(linear):
    """A recipe's loss on a linear model of two classes, whose worst examples are known."""
    net = linear(classes=2).requires_grad_()
    net[1].weight.data /= 5
    net[1].bias.data /= 5
    model = sparring.load_model(net, size=6, channels=3).train()
    towards = (net[1].weight[1 - net.y] - net[1].weight[net.y]).sign().view_as(net.x)

    def loss(name, done=1.0, **choices):
        recipe = recipes.RECIPES[name](model, recipes.Choices(Ball("linf", 0.05), 1, **choices))
        return recipe.phases[0](Step(x=net.x, y=net.y, keys=torch.arange(40), done=done))[
            "model"
        ].item()

    return loss, lambda eps: net(net.x + eps * towards), net.y


def test_pgd_trains_on_the_worst_example_as_eps_warms_up(losses):
    loss, scores, y = losses
    clean, half, worst = (F.cross_entropy(scores(eps), y).item() for eps in (0, 0.025, 0.05))
    assert loss("natural") == pytest.approx(clean)
    assert loss("pgd", attack_steps=3) == pytest.approx(worst)
    assert loss("pgd", attack_steps=3, done=recipes.WARM_UP / 2) == pytest.approx(half)
    assert loss("pgd", attack_steps=3, clean_share=0.3) == pytest.approx(0.7 * worst + 0.3 * clean)
    assert clean < loss("generator") <= worst


def test_trades_adds_the_divergence_at_one_end_of_the_ball(losses):
    loss, scores, y = losses
    clean = scores(0).log_softmax(1)
    ends = torch.stack([scores(eps).log_softmax(1) for eps in (-0.05, 0.05)])
    drifts = (clean.exp() * (clean - ends)).sum(2)
    added = (loss("trades", attack_steps=5) - F.nll_loss(clean, y)) / recipes.TRADES_WEIGHT
    assert drifts.amin(0).mean() <= added <= drifts.amax(0).mean()


def test_an_attack_moves_no_statistics(data, dense):
    model = sparring.load_model(dense(nn.BatchNorm1d(8)), size=4, channels=1)
    fit(recipes.pgd(model, recipes.Choices(Ball("linf", 0.1), 1e-3, 5)), data, steps=2)
    assert model.network[2].num_batches_tracked == 2


@pytest.mark.slow
def test_the_example_gan_learns_what_clothes_look_like(clothes):
    recipe = gan.gan()

    def error():
        samples = recipe.networks["generator"](torch.randn(100, gan.LATENT))
        return (samples.mean(0) - clothes[0].mean(0)).abs().mean()

    before = error()
    fit(recipe, "fashion-mnist", steps=800, batch_size=32)
    assert error() < before / 2
