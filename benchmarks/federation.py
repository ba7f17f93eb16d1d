"""Federation: the audit beside a central one, training, privacy, and pfl."""

import itertools
import os
import subprocess
import sys
import time

import torch
import torch.nn.functional as F

import sparring
from benchmarks.commands import run
from benchmarks.subjects import CLASSIFIERS, FASHION, PUBLIC
from sparring.training import Recipe

EPS = 0.1
# Clients, the cohort, and rounds.
RACES = {
    "100 of 600 images, 10 a round": (100, 10, 11),
    "3,000 of 20 images, 100 a round": (3000, 100, 11),
}
RATE, BATCH = 0.05, 32
BUDGETS = {"none": (), "8": ("--dp-epsilon", 8), "2": ("--dp-epsilon", 2)}


def audit_row(name):
    (writers,) = (PUBLIC / "writers").glob("*.npz")
    words = ("audit", CLASSIFIERS / f"{name}.onnx", writers, "--eps", EPS)
    central, pooled = run(*words).report, run("federate", *words).report["pooled"]
    theirs, ours = central["cost"]["seconds"], pooled["cost"]["seconds"]
    return {
        "Model": name,
        "Clean: pooled, central": f"{pooled['clean']:,}, {central['clean']:,}",
        "Robust": ", ".join(f"{each['results'][0]['robust']:,}" for each in (pooled, central)),
        "Time against central": f"{ours / theirs:.2f}x ({ours:.1f} s, {theirs:.1f} s)",
    }


def training_row(way):
    words = ("federate", "train", "cnn-small", FASHION, "--clients", "dirichlet:100:0.5")
    report = run(*words, "--eps", EPS, "--test-limit", 10_000).report
    minutes, cohort = report["pooled"]["cost"]["seconds"] / 60, report["training"]["cohort"]
    work = f"{len(report['rounds'])} rounds of {cohort}, in {minutes:.0f} min"
    return {"Training": way, **_shares(report["pooled"]), "Work": work}


def privacy_row(name):
    words = ("federate", "train", "cnn-small", FASHION, "--clients", "iid:3000", "--cohort", 100)
    words += ("--rounds", 40, "--eps", EPS, "--attack-steps", 2, "--test-limit", 1000)
    report = run(*words, *BUDGETS[name], threads=1).report
    noise = f"{report['privacy']['noise_multiplier']:.2f}" if BUDGETS[name] else "0"
    return {"Epsilon": name, "Noise multiplier": noise, **_shares(report["pooled"])}


def _shares(audit):
    counts = {"Clean": audit["clean"], "Robust": audit["results"][0]["robust"]}
    return {name: f"{count / audit['samples']:.1%}" for name, count in counts.items()}


def descent(model):
    def phase(step):
        return {"model": F.cross_entropy(model(step.x), step.y)}

    optimiser = torch.optim.SGD(model.parameters(), RATE)
    return Recipe(
        networks={"model": model}, optimisers=optimiser, phases=[phase], schedule=lambda _: 1
    )


def pfl_row(name):
    clients, cohort, rounds = RACES[name]
    ticks = []
    report = sparring.federate_train(
        "cnn-small",
        FASHION,
        clients=f"iid:{clients}",
        recipe=descent,
        rounds=rounds,
        cohort=cohort,
        batch_size=BATCH,
        workers=2,
        test_limit=10_000,
        progress=lambda title, done, _: (
            title == "Training" and done and ticks.append(time.perf_counter())
        ),
    )
    ours, own_accuracy = ticks[-1] - ticks[0], report.pooled.clean / report.pooled.samples
    theirs, accuracy = min(_pfl(RACES[name], processes) for processes in (1, 2))
    return {
        "Clients": name,
        "Less time": f"{theirs / ours:.2f}x ({ours:.1f} s, {theirs:.1f} s)",
        "Accuracy: Sparring, pfl": f"{own_accuracy:.1%}, {accuracy:.1%}",
    }


def _pfl(job, processes):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"] * (
        processes > 1
    )
    command = [
        sys.executable,
        *launcher,
        "-m",
        "benchmarks.pfl_job",
        *map(str, (*job, RATE, BATCH)),
    ]
    environment = os.environ | {"OMP_NUM_THREADS": str(2 // processes)}
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    result = next(itertools.dropwhile(lambda line: not line.startswith("result"), lines))
    return tuple(map(float, result.split()[1:]))
