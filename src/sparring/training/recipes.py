"""What to train, and on which loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.attacks import PGD
from sparring.attacks.driver import drive
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.attacks.stem import with_quick_stem
from sparring.tasks.classification import Goal

_LEARNING_RATE = 3e-3
_WARM_UP = 0.3  # the share of the run over which eps grows from 0


class Step(NamedTuple):
    x: Tensor
    y: Tensor
    keys: Tensor  # for each image's random numbers at this step
    done: float  # the share of the run behind it


class Trainee(NamedTuple):
    network: nn.Module
    optimiser: torch.optim.Optimizer


Phase = Callable[[Step], Mapping[str, Tensor]]  # a loss for each network that it trains


@dataclass(frozen=True)
class Recipe:
    """Named networks, and the phases that every step goes through in order."""

    trainees: Mapping[str, Trainee]
    phases: Sequence[Phase]


def natural(model: nn.Module) -> Recipe:
    return _classifier(model, lambda step: step.x)


def pgd(model: nn.Module, *, eps: float, attack_steps: int) -> Recipe:
    """Train on each batch's worst Linf examples (Madry et al., arXiv 1706.06083)."""

    def attacked(step: Step) -> Tensor:
        attack = PGD(eps * min(1, step.done / _WARM_UP), steps=attack_steps)
        owner = torch.arange(len(step.x), device=step.x.device)
        state = State(owner, step.x, Goal(step.y), step.keys, step.x)
        model.eval()
        try:
            return drive(attack, Oracle(with_quick_stem(model)), state, stop_early=False).point
        finally:
            model.train()

    return _classifier(model, attacked)


def _classifier(model: nn.Module, inputs: Callable[[Step], Tensor]) -> Recipe:
    def phase(step: Step) -> dict[str, Tensor]:
        return {"model": F.cross_entropy(model(inputs(step)), step.y)}

    optimiser = torch.optim.Adam(model.parameters(), _LEARNING_RATE)
    return Recipe({"model": Trainee(model, optimiser)}, [phase])
