"""Other libraries' attacks, each as (model, x, y, norm, eps) to examples."""

import math
import sys
import time
import types
from typing import NamedTuple

import torch
from torch import nn

from sparring.core.outputs import unwrap
from sparring.threats import Ball

PGD_STEPS = 100
BATCH = 250


class Outcome(NamedTuple):
    standing: torch.Tensor  # for each image
    passes: int
    seconds: float


class Counted(nn.Module):
    """Counts images through a model, forward and backward, as Sparring counts its own."""

    def __init__(self, model):
        super().__init__()
        self.model, self.passes = model, 0
        self.anchor = nn.Parameter(torch.zeros(()), requires_grad=False)  # peers ask its device
        self.training = model.training

    def forward(self, x):
        output = self.model(x)
        self.passes += len(x)
        if getattr(output, "requires_grad", False):
            output.register_hook(self._count)
        return output

    def _count(self, gradient):
        self.passes += len(gradient)


def measure(attack, model, x, y, norm, eps, draws=1):
    """Run a peer. Its examples get 0.1% of slack in eps, and must fool most of the `draws`."""
    counted = Counted(model)
    torch.manual_seed(0)
    started = time.perf_counter()
    examples = attack(counted, x, y, norm, eps)
    seconds = time.perf_counter() - started
    inside = Ball(norm, 0).distance(x, examples) <= 1.001 * eps

    def mostly_right(z):
        with torch.no_grad():
            right = sum(unwrap(model.eval()(z), len(z)).argmax(1) == y for _ in range(draws))
        return 2 * right > draws

    right, held = mostly_right(x), mostly_right(examples)
    return Outcome(right & (held | ~inside), counted.passes, seconds)


def autoattack(model, x, y, norm, eps, version="standard"):
    from pyautoattack import AutoAttack

    attack = AutoAttack(model, norm=norm.capitalize(), eps=eps, seed=0, version=version)
    found = attack.run_standard_evaluation(x, y, batch_size=BATCH)
    return found[0] if isinstance(found, tuple) else found


def foolbox_pgd(model, x, y, norm, eps):
    import foolbox

    kind = foolbox.attacks.LinfPGD if norm == "linf" else foolbox.attacks.L2PGD
    attack = kind(steps=PGD_STEPS, rel_stepsize=0.1)
    return attack(foolbox.PyTorchModel(model, (0, 1), device="cpu"), x, y, epsilons=eps)[1]


def art_pgd(model, x, y, norm, eps):
    import numpy as np
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    np.random.seed(0)
    classifier = PyTorchClassifier(
        model, nn.CrossEntropyLoss(), x.shape[1:], 10, clip_values=(0, 1), device_type="cpu"
    )
    attack = ProjectedGradientDescent(
        classifier,
        norm=math.inf if norm == "linf" else 2,
        eps=eps,
        eps_step=eps / 10,
        max_iter=PGD_STEPS,
        num_random_init=1,
        batch_size=BATCH,
        verbose=False,
    )
    return torch.from_numpy(attack.generate(x.numpy(), y.numpy()))


def torchattacks_pgd(model, x, y, norm, eps):
    import torchattacks

    kind = torchattacks.PGD if norm == "linf" else torchattacks.PGDL2
    return kind(model, eps=eps, alpha=eps / 10, steps=PGD_STEPS)(x, y)


def sigma_zero(model, x, y, norm, eps):
    # adv-lib imports a plotting server's client, which the attack does not use.
    sys.modules.setdefault("visdom", types.SimpleNamespace(Visdom=None))
    from adv_lib.attacks import sigma_zero

    return sigma_zero(model, x, y).detach()


PGDS = {"Foolbox": foolbox_pgd, "ART": art_pgd, "torchattacks": torchattacks_pgd}
