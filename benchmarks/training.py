"""Training: each recipe's result, ART's trainer, a bare loop, and two ranks."""

import copy
import itertools
import math
import statistics
import time

import torch
import torch.nn.functional as F
from torch import nn

import sparring
from benchmarks.commands import run
from benchmarks.subjects import CACHE, FASHION, FRESH_PGD
from sparring.commands.inputs import open_model
from sparring.data import Images, open_source
from sparring.threats import Ball
from sparring.training import Recipe, fit, recipes
from sparring.training.recipe import rise_and_fall

EPS, BATCH = 0.1, 128
RECIPES = ("pgd", "fresh pgd", "natural", "trades", "fast", "generator")
ART_EPOCHS, ART_RATE, ART_STEPS = 2, 8e-3, 5
# The network, the steps of PGD, and the optimiser steps in one timing.
LOOPS = {
    "cnn-small, natural": ("cnn-small", 0, 300),
    "cnn-small, 3-step PGD": ("cnn-small", 3, 100),
    "cnn, natural": ("cnn", 0, 20),
}


def recipe_row(name):
    recipe, flags = name.split()[-1], FRESH_PGD if name == "fresh pgd" else ()
    words = ("train", "cnn-small", FASHION, "--recipe", recipe, "--eps", EPS, *flags)
    folder = CACHE / "recipes" / name
    trained = run(*words, threads=1, keep=folder)
    whole = recipe == "pgd" and run("audit", folder, FASHION, "--eps", EPS, threads=1).report
    return {
        "Recipe": name,
        "Clean, robust": _shares(trained.report["audit"]),
        "On all 10,000": _shares(whole) if whole else "",
        "CPU time": f"{trained.cpu_seconds:.0f} s",
    }


def _shares(audit):
    counts = audit["clean"], audit["results"][0]["robust"]
    return ", ".join(f"{count / audit['samples']:.1%}" for count in counts)


def towers_row(name):
    words = ("train", name, FASHION, "--eps", EPS, "--attack-steps", 10, "--batch-size", 256)
    words += ("--optimiser", "adamw", "--steps", 8, "--limit", 2560, "--test-limit", 2)
    one, two = (run(*words, threads=1, ranks=ranks) for ranks in (1, 2))
    slow, quick = (each.report["images_per_second"] for each in (one, two))
    gaps = torch.cat([(w - two.weights[key]).abs().flatten() for key, w in one.weights.items()])
    return {
        "Network": name,
        "Images a second": f"{quick / slow:.2f}x ({quick:.0f}, {slow:.0f})",
        "Median gap in a weight": f"{gaps.median():.0e}",
        "Largest": f"{gaps.max():.0e}",
    }


def art_row(recipe):
    """ART trains for two epochs. Sparring trains longer until it is as good on both counts."""
    network, x, y = _start("cnn-small")
    peer = copy.deepcopy(network)
    seconds = _train_with_art(peer, x, y)
    theirs = _accuracies(peer)
    for epochs in itertools.count(1.5, 0.25):
        steps = round(epochs * len(x) / BATCH)
        started = time.process_time()
        report = sparring.train(
            network, (x, y), recipe=recipe, eps=EPS, steps=steps, test_data=FASHION, test_limit=1
        )
        own_seconds = time.process_time() - started
        ours = _accuracies(report.trained_model.network)
        if min(a - b for a, b in zip(ours, theirs, strict=True)) >= 0 or own_seconds > seconds:
            break
    return {
        "Sparring's recipe": recipe,
        "ART's clean, robust": "{:.1%}, {:.1%}".format(*theirs),
        "Sparring's": "{:.1%}, {:.1%}".format(*ours),
        "Epochs": f"{ART_EPOCHS}, {epochs:g}",
        "Less time": f"{seconds / own_seconds:.1f}x ({seconds:.0f} s, {own_seconds:.0f} s)",
    }


def _train_with_art(network, x, y):
    import numpy as np
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    np.random.seed(0)
    network.to(memory_format=torch.channels_last)
    choices = recipes.Choices(Ball("linf", EPS), ART_RATE, optimiser="muon")
    model = sparring.load_model(network, size=x.shape[2:], channels=x.shape[1], device="cpu")
    optimiser = recipes.natural(model, choices).optimiser_of("model")
    network.train()
    steps = ART_EPOCHS * math.ceil(len(x) / BATCH)
    counter = itertools.count()

    def schedule(*_):
        rate = ART_RATE * rise_and_fall((next(counter) + 0.5) / steps)
        for group in optimiser.param_groups:
            group["lr"] = rate

    optimiser.register_step_pre_hook(schedule)
    classifier = PyTorchClassifier(
        network,
        nn.CrossEntropyLoss(),
        x.shape[1:],
        10,
        optimiser,
        clip_values=(0, 1),
        device_type="cpu",
    )
    trainer = AdversarialTrainerMadryPGD(
        classifier, ART_EPOCHS, BATCH, EPS, 2.5 * EPS / ART_STEPS, ART_STEPS
    )
    trainer.attack.set_params(batch_size=BATCH, verbose=False)  # it would attack 32 at a time
    started = time.process_time()
    trainer.fit(x.numpy(), np.eye(10, dtype=np.float32)[y])
    return time.process_time() - started


def _accuracies(network):
    report = sparring.audit(network.eval(), FASHION, EPS, limit=2000)
    return report.clean / report.samples, report.results[0].robust / report.samples


def loop_row(name):
    """The same loss and optimiser in both loops, which take turns five times."""
    kind, attack_steps, steps = LOOPS[name]
    network, x, y = _start(kind, 10_000)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)

    def loss(x, y):
        point = x
        for _ in range(attack_steps):
            point = point.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(F.cross_entropy(network(point), y), point)
            point = (point.detach() + EPS * gradient.sign()).clamp(x - EPS, x + EPS).clamp(0, 1)
        return F.cross_entropy(network(point), y)

    def bare(tick):
        network.to(memory_format=torch.channels_last).train()
        batches = (rows for _ in itertools.count() for rows in torch.randperm(len(x)).split(BATCH))
        for rows in itertools.islice(batches, steps):
            optimiser.zero_grad()
            loss(x[rows], y[rows]).backward()
            optimiser.step()
            tick()

    def ours(tick):
        phases = [lambda step: {"net": loss(step.x, step.y)}]
        recipe = Recipe(networks={"net": network}, optimisers=optimiser, phases=phases)
        fit(recipe, (x, y), steps=steps, progress=lambda title, *_: title == "Training" and tick())

    def seconds_a_step(loop):
        ticks = []
        loop(lambda: ticks.append(time.perf_counter()))
        return (ticks[-1] - ticks[1]) / (len(ticks) - 2)

    turns = [(seconds_a_step(bare), seconds_a_step(ours)) for _ in range(5)]
    ratio = statistics.median(own / plain for plain, own in turns)
    plain = statistics.median(plain for plain, _ in turns)
    return {
        "Work": name,
        "A bare step": f"{1000 * plain:.1f} ms",
        "The loop adds": f"{ratio - 1:+.1%}",
    }


def _start(kind, count=None):
    """A new network, and the training images."""
    source = open_source(FASHION, split="train")
    model = open_model(kind, source, device="cpu")
    batch = Images(source, model.preprocessing, model.classes).batch(range(count or len(source)))
    return model.network, batch.x, batch.y
