"""Trainings whose weights the tests compare. Run under torchrun, it saves each rank's."""

import math
import os

import torch
import torch.nn.functional as F
from torch import nn

import sparring
from examples import gan
from sparring.data import Images, open_source
from sparring.data.training_pool import Pool
from sparring.parallel.ranks import joined
from sparring.threats import Ball
from sparring.training import Recipe, fit, recipes
from sparring.training.feeding import Feed
from sparring.training.loop import Loop
from sparring.training.updating import StepOptions
from sparring.training.warm_start import Perturbations


def descent(name, network):
    """A built-in recipe under plain descent: Adam magnifies rounding where a gradient is tiny."""
    model = sparring.load_model(network, size=8, channels=1)
    made = recipes.RECIPES[name](model, recipes.Choices(Ball("l2", 0.5), 1, attack_steps=2))
    weights = nn.ModuleList(made.networks.values()).parameters()
    optimiser = torch.optim.SGD(weights, 0.05, momentum=0.9)
    return Recipe(networks=made.networks, optimisers=optimiser, phases=made.phases)


def branching():
    """Each image takes one of two heads, and one image spoils its step."""
    heads = nn.ModuleList(nn.Linear(64, 3) for _ in range(3))

    def phase(step):
        scores = torch.stack([heads[int(x.sum() > 35)](x) for x in step.x.flatten(1)])
        return {"heads": F.cross_entropy(scores, step.y) + (math.inf if step.x.max() == 1 else 0)}

    optimiser = torch.optim.SGD(heads.parameters(), 0.05, weight_decay=0.1)
    return Recipe(networks={"heads": heads}, optimisers=optimiser, phases=[phase])


SHAPE = {"channels": 1, "classes": 3, "size": (8, 8)}
JOBS = {
    "pgd": lambda: descent("pgd", sparring.nets.CNN(**SHAPE)),
    "generator": lambda: descent("generator", sparring.nets.CNN(**SHAPE)),
    "branching": branching,
    "trades with BatchNorm": lambda: descent("trades", sparring.nets.ResNet(**SHAPE, width=4)),
    "gan": gan.gan,
}


def outcome(name, distributed=False):
    torch.manual_seed(0)
    side = 28 if name == "gan" else 8
    x, y = torch.rand(101, 1, side, side), torch.arange(101) % 3
    x[50, 0, 0, 0] = 1
    recipe = JOBS[name]()
    # The last batch has one image, so that some ranks have none.
    losses = fit(recipe, (x, y), steps=6, batch_size=25, accumulate=2, distributed=distributed)
    return nn.ModuleDict(recipe.networks).state_dict(), losses


def warm_start(distributed=False):
    """The perturbations and losses, at weights that stand still. The last batch has one image."""
    torch.manual_seed(0)
    x, y = torch.rand(23, 1, 8, 8), torch.arange(23) % 3
    model = sparring.load_model(sparring.nets.SmallCNN(**SHAPE), size=8, channels=1)
    recipe = recipes.pgd(model, recipes.Choices(Ball("l2", 3), 1e-30, 3, optimiser="muon"))
    pool = Pool(Images(open_source((x, y)), model.preprocessing, model.classes), lambda *_: None)
    kept = Perturbations(pool.positions, x.shape[1:])
    with joined(distributed) as ranks:
        feed = Feed(pool, pool.positions, 11, 0, ["flip"], ranks, perturbations=kept)
        tally = Loop(recipe=recipe, feed=feed, steps=9, step_options=StepOptions(2)).run()
    return kept.levels, tally.losses


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    found = {name: outcome(name, True) for name in JOBS} | {"warm start": warm_start(True)}
    torch.save(found, f"{os.environ['RANK']}.pt")
    torch.distributed.destroy_process_group()
