"""Capsules beside the CNN on smallNORB: clean accuracy, and accuracy under four attacks."""

import functools

import torch

import sparring
from benchmarks.subjects import CACHE, PUBLIC
from sparring.attacks import FGSM, PGD
from sparring.data import Images, open_source

DATA = PUBLIC / "smallnorb"
RECIPE = {
    "recipe": "natural",
    "size": 32,
    "resize": 48,
    "augment": "flip,warp",
    "test_limit": 24_300,
}
NETWORKS = {
    "capsules": {"batch_size": 32, "epochs": 40},
    "cnn": {"batch_size": 64, "epochs": 20},
    "cnn-small": {"batch_size": 64, "epochs": 12},  # the source of transferred examples
}
LEVELS = (1, 2, 4, 8)  # eps, of 255
CASES = {f"{name}, {eps}/255": (name, eps) for name in ("capsules", "cnn") for eps in LEVELS}
IMAGES, STEPS = 200, 20


@functools.cache
def trained(name):
    """The training's report. A run that has finished before is only read."""
    folder = CACHE / f"smallnorb, {name}"
    settings = RECIPE | NETWORKS[name]
    return folder, sparring.train(name, DATA, out=folder, resume=True, **settings)


def accuracy_row(name):
    folder, report = trained(name)
    kept = next(check for check in report.checks if check.step == report.kept_step)
    return {
        "Network": name,
        "Weights": f"{sum(w.numel() for w in sparring.load_model(folder).parameters()):,}",
        "Epochs, batch": "{epochs}, {batch_size}".format(**NETWORKS[name]),
        "Held-out": f"{kept.clean / report.validation_samples:.1%}",
        "Test": f"{report.audit.clean / report.audit.samples:.1%}",
        "Time in all": f"{report.seconds / 60:.0f} min",
    }


@functools.cache
def _opened(name):
    model = sparring.load_model(trained(name)[0], device="cpu").requires_grad_(False)
    images = Images(
        open_source(DATA), model.preprocessing, model.classes, limit=IMAGES, fit_arrays=True
    )
    batch = images.batch(images.indices)
    return model, batch.x, batch.y


@functools.cache
def _audit(name):
    model, x, y = _opened(name)
    return sparring.audit(model, (x, y), [eps / 255 for eps in LEVELS])


def attack_row(case):
    name, level = CASES[case]
    (model, x, y), source, eps = _opened(name), _opened("cnn-small")[0], level / 255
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
        "Warnings": ", ".join(each.code for each in report.warnings) or "none",
    }
