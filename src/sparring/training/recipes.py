"""The built-in recipes. Each trains one model, as the network named "model"."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from sparring.attacks import PGD
from sparring.attacks.driver import walk
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.core.copies import private_copy
from sparring.core.model import Model, device_of
from sparring.core.modes import set_mode
from sparring.nets.perturber import Perturber
from sparring.proofs.randomised import noisy
from sparring.tasks.classification import ClassGoal, divergence, objective_named
from sparring.tasks.goal import Goal, Objective
from sparring.threats import Ball, Patch
from sparring.training.attacking import Attacker, AttackingRecipe, Plan, evaluating
from sparring.training.losses import own_loss, scores_and_loss
from sparring.training.muon import Muon, hidden_matrices
from sparring.training.provable import certified_loss
from sparring.training.recipe import Recipe, Step
from sparring.training.warm_start import WarmPGD, start_along, steps_at

WARM_UP = 0.2  # the share of the run over which eps grows from 0
_WEIGHT_DECAY = 0.1
TRADES_WEIGHT = 3.0  # beta


@dataclass(frozen=True)
class Choices:
    """What the built-in recipes let a user choose."""

    ball: Ball
    learning_rate: float
    attack_steps: int = 1
    clean_share: float = 0.0
    head: str | None = None  # a new one, which must learn faster than the rest
    patch: Patch | None = None  # for the recipe of that name
    sigma: float = 0.0  # for `noise`
    optimiser: str = "adamw"
    fine_tuning: bool = False  # a plainly trained network is too rough for a single step

    def ball_at(self, step: Step) -> Ball:
        return replace(self.ball, eps=self.ball.eps * min(1, step.done / WARM_UP))


def natural(model: Model, choices: Choices) -> Recipe:
    """Train on the images as they are."""
    return _alone("natural", model, choices, lambda step: _mixed_loss(model, step, step.x, 0))


def locator(model: Model, choices: Choices) -> Recipe:
    """Plain training. It is the data that differs: the images are given patches to find."""
    return natural(model, choices)


def pgd(model: Model, choices: Choices) -> Recipe:
    """Train on each image's worst example (Madry et al., arXiv 1706.06083)."""

    def plan(step: Step) -> Plan:
        ball, steps = choices.ball_at(step), choices.attack_steps
        if step.perturbation is None:
            return Plan(_pgd(PGD, ball, steps), step.x)
        steps = steps_at(step.done, steps, 1 + choices.fine_tuning)
        attack = WarmPGD(ball.eps, norm=ball.norm, steps=steps)
        return Plan(attack, step.x, start=partial(start_along, ball, step.x, step.perturbation))

    return _on_examples("pgd", Attacker(model, plan), choices)


def trades(model: Model, choices: Choices) -> Recipe:
    """Clean loss, plus the divergence that an attack can cause (Zhang et al., 1901.08573)."""

    def plan(step: Step) -> Plan:
        attack = _pgd(_Divergence, choices.ball_at(step), choices.attack_steps)
        return Plan(attack, step.x, relative=True)

    attacker = Attacker(model, plan)

    def loss(step: Step) -> Tensor:
        scores, clean_loss = scores_and_loss(model, step.x, step.y, step.done)
        moved = model(attacker.examples(step, scores.detach()))
        drift = divergence(moved, ClassGoal(step.y, reference=scores)).mean()
        return clean_loss + TRADES_WEIGHT * drift

    return AttackingRecipe(**vars(_alone("trades", model, choices, loss)), attacker=attacker)


def fast(model: Model, choices: Choices) -> Recipe:
    """One step from strong noise, not projected back (de Jorge et al., arXiv 2202.01181).

    That collapses far less often than one projected step does.
    """

    def loss(step: Step) -> Tensor:
        ball = choices.ball_at(step)
        reach = min(2 * ball.eps, 1.0) if ball.norm == "linf" else 2 * ball.eps
        start = replace(ball, eps=reach).sample(step.x, step.keys)
        examples = ball.step(start, _gradient(model, start, step), ball.eps).clamp_(0, 1)
        return _mixed_loss(model, step, examples, choices.clean_share)

    return _alone("fast", model, choices, loss)


def generator(model: Model, choices: Choices) -> Recipe:
    """A network learns to raise the loss that the classifier learns to lower."""
    perturber = Perturber(channels=model.preprocessing.channels).to(device_of(model))

    def contest(step: Step) -> dict[str, Tensor]:
        ball, x = choices.ball_at(step), step.x
        start = ball.sample(x, step.keys)
        uphill = ball.step(torch.zeros_like(x), _gradient(model, start, step), 1.0)
        size = 1.0 if ball.norm == "linf" else x[0].numel() ** 0.5  # of values that are all 1
        change = perturber(x, size * (start - x) / (ball.eps or 1), size * uphill).float()
        change = (2 * change).tanh() if ball.norm == "linf" else F.normalize(change.flatten(1))
        examples = (x + ball.eps * change.view(x.shape)).clamp(0, 1)
        loss = _mixed_loss(model, step, examples, choices.clean_share)
        return {"model": loss, "generator": -loss}

    return Recipe(
        networks={"model": model, "generator": perturber},
        optimisers={
            "model": _optimiser(model, choices),
            "generator": torch.optim.Adam(perturber.parameters(), 3e-3),
        },
        phases=[contest],
    )


def patch(model: Model, choices: Choices) -> Recipe:
    """Train on each image with its own worst patch, at a random place (Rao et al., 2005.02313)."""
    threat = choices.patch
    assert threat is not None
    attack = _pgd(PGD, Ball("linf", 0.5), choices.attack_steps)  # about grey, so any colour

    def plan(step: Step) -> Plan:
        grey = step.x.new_full((*step.x.shape[:2], *threat.mask.shape), 0.5)
        return Plan(attack, grey, partial(threat.apply, step.x, placement=threat.sample(step.keys)))

    return _on_examples("patch", Attacker(model, plan), choices)


def certified(model: Model, choices: Choices) -> Recipe:
    """Train on the worst scores that interval bounds allow (Gowal et al., arXiv 1810.12715)."""
    loss = certified_loss(model, choices.ball, choices.clean_share)
    return _alone("certified", model, choices, loss)


def noise(model: Model, choices: Choices) -> Recipe:
    """Train under the Gaussian noise that smoothing will add (Cohen et al., arXiv 1902.02918)."""

    def loss(step: Step) -> Tensor:
        x = noisy(step.x, choices.sigma, randomness.derive(step.keys, "noise"))
        return _mixed_loss(model, step, x, choices.clean_share)

    return _alone("noise", model, choices, loss)


def fare(model: Model, choices: Choices) -> Recipe:
    """Keep an encoder's output under attack at its first clean one (Schlarmann et al., 2402.12336).

    It needs no labels.
    """
    original = private_copy(model).requires_grad_(False)
    set_mode(original, False)
    norms = [part for part in model.modules() if isinstance(part, _NormBase)]

    def loss(step: Step) -> Tensor:
        with torch.no_grad():
            goal = _Anchor(original(step.x))
        attack = _pgd(PGD, choices.ball_at(step), choices.attack_steps)
        rows = torch.arange(len(step.x), device=step.x.device)
        with evaluating(model) as oracle:
            examples = walk(attack, oracle, State(rows, step.x, goal, step.keys, step.x))
        for part in norms:  # the statistics of a batch would move every embedding
            set_mode(part, False)
        value = goal.loss(model(examples))
        if choices.clean_share:
            value = value.lerp(goal.loss(model(step.x)), choices.clean_share)
        return (value / goal.label.square().sum(1).clamp_min(1e-12)).mean()

    return _alone("fare", model, choices, loss)


RECIPES = {
    recipe.__name__: recipe
    for recipe in (natural, pgd, trades, fast, generator, patch, locator, certified, noise, fare)
}


def _on_examples(name: str, attacker: Attacker, choices: Choices) -> Recipe:
    def loss(step: Step) -> Tensor:
        return _mixed_loss(attacker.model, step, attacker.examples(step), choices.clean_share)

    return AttackingRecipe(**vars(_alone(name, attacker.model, choices, loss)), attacker=attacker)


def _alone(name: str, model: Model, choices: Choices, loss: Callable[[Step], Tensor]) -> Recipe:
    def phase(step: Step) -> dict[str, Tensor]:
        return {"model": loss(step)}

    phase.__name__ = name  # for messages
    return Recipe(networks={"model": model}, optimisers=_optimiser(model, choices), phases=[phase])


def _optimiser(model: Model, choices: Choices) -> torch.optim.Optimizer:
    hidden = hidden_matrices(model.network) if choices.optimiser == "muon" else set()
    alike: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for name, weight in model.network.named_parameters():
        is_new = choices.head is not None and f"{name}.".startswith(f"{choices.head}.")
        rate = choices.learning_rate * (10 if is_new else 1)
        decay = _WEIGHT_DECAY * (weight.ndim > 1)
        alike.setdefault((rate, decay, weight in hidden), []).append(weight)
    groups = [
        {"params": weights, "lr": rate, "weight_decay": decay, "orthogonal": is_hidden}
        for (rate, decay, is_hidden), weights in alike.items()
    ]
    kind = Muon if choices.optimiser == "muon" else torch.optim.AdamW
    return kind(groups, betas=(0.9, 0.99), fused=device_of(model).type in ("cpu", "cuda") or None)


def _mixed_loss(model: Model, step: Step, examples: Tensor, clean_share: float) -> Tensor:
    loss = own_loss(model, examples, step.y, step.done)
    if clean_share:
        return loss.lerp(own_loss(model, step.x, step.y, step.done), clean_share)
    return loss


@dataclass(frozen=True)
class _Divergence(PGD):
    @property
    def objective(self) -> Objective:
        return divergence


class _Anchor(Goal):
    """To move the outputs away from `label`."""

    def margins(self, outputs: Tensor) -> Tensor:
        return (outputs - self.label).square().sum(1, keepdim=True)

    def loss(self, outputs: Tensor) -> Tensor:
        return self.lead(outputs)


def _pgd(kind: type[PGD], ball: Ball, steps: int) -> PGD:
    # A few long steps reach the far side of the ball, which a short attack needs most.
    length = ball.eps * min(1.25, 2.5 / steps)
    return kind(ball.eps, norm=ball.norm, steps=steps, step_size=length or None)


def _gradient(model: Model, point: Tensor, step: Step) -> Tensor:
    with evaluating(model) as oracle:
        return oracle.read(
            point, model.task.training_goal(step.y), objective_named("ce"), 0
        ).gradient
