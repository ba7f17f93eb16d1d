"""Capsules beside the CNN on smallNORB: clean accuracy, and accuracy under four attacks."""

import functools
import json
import time

import numpy as np
import torch

import sparring
from benchmarks.subjects import CACHE, PUBLIC
from sparring.attacks import FGSM, PGD
from sparring.data import Images, open_source

DATA = PUBLIC / "smallnorb"
RECIPE = {"recipe": "natural", "size": 32, "resize": 48, "augment": "flip", "test_limit": 100}
NETWORKS = {  # the MODEL, and how it is trained
    "capsules": ("capsules:contrast=1.5", {"batch_size": 32, "epochs": 36}),
    "cnn": ("cnn:contrast=1.5", {"batch_size": 64, "epochs": 24}),
}
LEVELS = (1, 2, 4)  # eps, of 255
CASES = {f"{name}, {eps}/255": (name, eps) for name in ("capsules", "cnn") for eps in LEVELS}
IMAGES, STEPS = 100, 10


@functools.cache
def tenth_and_rest():
    """A seeded tenth of the test split to tune on, and the rest to report on."""
    with np.load(DATA / "test.npz") as test:
        x, y = test["x"], test["y"]
    order = np.random.default_rng(0).permutation(len(x))
    return [(x[rows], y[rows]) for rows in np.split(order, [len(x) // 10])]


@functools.cache
def trained(name):
    """The training's folder. A run that has finished before is only read."""
    folder, (model, settings) = CACHE / f"smallnorb, {name}", NETWORKS[name]
    parts = dict(zip(("val_data", "test_data"), tenth_and_rest(), strict=True))
    sparring.train(model, DATA, out=folder, resume=True, **parts, **RECIPE, **settings)
    return folder


def accuracy_row(name):
    started = time.process_time()
    folder = trained(name)
    if not (spent := folder.with_suffix(".json")).exists():
        spent.write_text(json.dumps(time.process_time() - started))
    tested = sparring.audit(folder, tenth_and_rest()[1], 0, no_images=True)
    return {
        "Network": name,
        "Weights": f"{sum(w.numel() for w in sparring.load_model(folder).parameters()):,}",
        "Epochs, batch": "{epochs}, {batch_size}".format(**NETWORKS[name][1]),
        "Test": f"{tested.clean / tested.samples:.1%}",
        "CPU minutes": f"{json.loads(spent.read_text()) / 60:.0f}",
    }


@functools.cache
def _opened(name):
    model = sparring.load_model(trained(name), device="cpu").requires_grad_(False)
    source = open_source(tuple(each[:IMAGES] for each in tenth_and_rest()[1]))
    images = Images(source, model.preprocessing, model.classes, fit_arrays=True)
    batch = images.batch(images.indices)
    return model, batch.x, batch.y


@functools.cache
def _audit(name):
    model, x, y = _opened(name)
    return sparring.audit(model, (x, y), [eps / 255 for eps in LEVELS])


def attack_row(case):
    name, level = CASES[case]
    (other,) = set(NETWORKS) - {name}
    (model, x, y), source, eps = _opened(name), _opened(other)[0], level / 255
    iterative = PGD(eps, steps=STEPS, step_size=2.5 * eps / STEPS, random_start=False)

    def standing(examples):
        with torch.no_grad():
            return int(((model(x).argmax(1) == y) & (model(examples).argmax(1) == y)).sum())

    report = _audit(name)
    result = report.results[LEVELS.index(level)]
    return {
        "Network, eps": case,
        "Clean": report.clean,
        "FGSM": standing(FGSM(eps)(model, x, y)),
        "Iterative FGSM": standing(iterative(model, x, y)),
        "Transfer": standing(iterative(source, x, y)),
        "Audit": result.robust,
        "Inconclusive": result.inconclusive,
    }
