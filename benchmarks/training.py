"""Training: each recipe's result, and ART's trainer."""

import copy
import itertools
import math
import time

import torch
from torch import nn

import sparring
from benchmarks.commands import run
from benchmarks.subjects import CACHE, FASHION
from sparring.commands.inputs import open_model
from sparring.data import Images, open_source
from sparring.threats import Ball
from sparring.training import recipes
from sparring.training.recipe import rise_and_fall

EPS, BATCH = 0.1, 128
RECIPES = ("natural", "trades", "fast", "generator")
ART_EPOCHS, ART_RATE, ART_STEPS = 2, 8e-3, 5


def default_row(recipe):
    folder = CACHE / "recipes" / recipe
    trained = run("train", "cnn-small", FASHION, "--eps", EPS, threads=1, keep=folder)
    audit = run("audit", folder, FASHION, "--eps", EPS, threads=1).report
    seconds = f"{trained.cpu_seconds:.0f} s"
    return {"Recipe": recipe, "Clean, robust": shares(audit), "CPU time": seconds}


def recipe_row(recipe):
    trained = run("train", "cnn-small", FASHION, "--recipe", recipe, "--eps", EPS, threads=1)
    return {"Recipe": recipe, "Clean, robust": shares(trained.report["audit"])}


def shares(audit):
    counts = audit["clean"], audit["results"][0]["robust"]
    return ", ".join(f"{count / audit['samples']:.1%}" for count in counts)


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


def _start(kind):
    """A new network, and the training images."""
    source = open_source(FASHION, split="train")
    model = open_model(kind, source, device="cpu")
    batch = Images(source, model.preprocessing, model.classes).batch(range(len(source)))
    return model.network, batch.x, batch.y
