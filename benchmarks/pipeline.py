"""The attack pipeline: its speed beside data parallelism, a cost model, and what it learns."""

import functools

import sparring
from benchmarks.commands import run
from benchmarks.subjects import CACHE, FASHION, FRESH_PGD, model_path
from sparring.training.balance import Cost, divided, tick

EPS, STEPS = 0.1, 10
# The network, the batch, and the optimiser steps in one timing.
CASES = {
    "cnn-small, 16": ("cnn-small", 16, 400),
    "cnn-small, 256": ("cnn-small", 256, 60),
    "cnn, 16": ("cnn", 16, 80),
    "cnn, 128": ("cnn", 128, 30),
}
WAYS = ("serial", "pipeline")


@functools.cache
def _timed(name, *flags, ranks=1, attack_steps=STEPS):
    network, batch, steps = CASES[name]
    words = ("train", network, FASHION, "--eps", EPS, "--attack-steps", attack_steps, *flags)
    words += ("--batch-size", batch, "--steps", steps, "--limit", 5000, "--test-limit", 1)
    return run(*words, "--optimiser", "adamw", threads=1, ranks=ranks).report


def speed_row(name):
    one, replicas, piped = _timed(name), _timed(name, ranks=2), _timed(name, "--pipeline", ranks=2)
    base, stages = one["images_per_second"], piped["pipeline"]["stages"]
    return {
        "Network, batch": name,
        "One thread": f"{base:,.0f} images a second",
        "Pipeline": f"{piped['images_per_second'] / base:.2f}x",
        "Its steps": " + ".join(str(stage["steps"]) for stage in stages),
        "Busy": ", ".join(f"{stage['busy']:.0%}" for stage in stages),
        "Data parallel": f"{replicas['images_per_second'] / base:.2f}x",
    }


def model_row(name):
    """The costs come from two serial runs alone, so the pipeline's measure is a check on them."""
    long, short = (
        1 / each["images_per_second"] for each in (_timed(name), _timed(name, attack_steps=2))
    )
    step = (long - short) / (STEPS - 2)
    update = long - STEPS * step

    def predicted(stages):
        costs = [Cost(0, step)] * (stages - 1) + [Cost(update, step)]
        return f"{long / tick(divided(STEPS, costs), costs):.2f}x"

    measured = _timed(name, "--pipeline", ranks=2)["images_per_second"] * long
    return {
        "Network, batch": name,
        "An update, in attack steps": f"{update / step:.1f}",
        "2 stages, measured": f"{measured:.2f}x",
        **{f"{stages}, predicted": predicted(stages) for stages in (2, 4, 8)},
    }


def accuracy_row(way):
    folder = model_path("cnn-small, pgd") if way == "serial" else CACHE / "cnn-small, pipelined"
    if not (folder / "report.json").exists():
        words = ("train", "cnn-small", FASHION, "--eps", EPS, "--test-limit", 10, "--pipeline")
        run(*words, *FRESH_PGD, threads=1, ranks=2, keep=folder)
    report = sparring.audit(folder, FASHION, EPS, out=CACHE / f"{folder.name}, audit", resume=True)
    return {
        "Training": way,
        "Clean": f"{report.clean / report.samples:.1%}",
        "Robust": f"{report.results[0].robust / report.samples:.1%}",
    }
