"""Federation: the audit beside a central one, training, personalising, pfl, and memory."""

import functools
import itertools
import os
import subprocess
import sys
import time

import torch
import torch.nn.functional as F

import sparring
from benchmarks import pipeline
from benchmarks.commands import run
from benchmarks.subjects import CACHE, CLASSIFIERS, FASHION, PUBLIC
from sparring.federation.page import effects
from sparring.report.text import format_points
from sparring.training import Recipe

EPS = 0.1
TUNED = "federated, `--rounds 240 --server-learning-rate 1.5`"
WAYS = {"central": None, "federated": (), TUNED: ("--rounds", 240, "--server-learning-rate", 1.5)}
STRATEGIES = ("baseline", "all", "head", "adversarial")
# Clients, the cohort, and rounds.
RACES = {
    "100 of 600 images, 10 a round": (100, 10, 11),
    "3,000 of 20 images, 100 a round": (3000, 100, 11),
}
RATE, BATCH = 0.05, 32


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


@functools.cache
def _trained(way):
    folder = CACHE / " ".join(map(str, ["cnn-small, federated", *WAYS[way]]))
    if not (folder / "report.json").exists():
        words = ("federate", "train", "cnn-small", FASHION, "--clients", "dirichlet:100:0.5")
        run(*words, *WAYS[way], "--eps", EPS, "--test-limit", 10_000, keep=folder)
    return folder


def training_row(way):
    if way == "central":
        return pipeline.accuracy_row("serial") | {"Training": way, "Work": "12 epochs"}
    report = sparring.load_report(_trained(way))
    pooled, minutes = report.pooled, report.pooled.cost.seconds / 60
    return {
        "Training": way,
        "Clean": f"{pooled.clean / pooled.samples:.1%}",
        "Robust": f"{pooled.results[0].robust / pooled.samples:.1%}",
        "Work": f"{len(report.rounds)} rounds of {report.training.cohort}, in {minutes:.0f} min",
    }


@functools.cache
def _personalised():
    (test,) = FASHION.glob("t10k-images*")
    words = (
        "federate",
        "personalize",
        _trained(TUNED),
        test,
        "--clients",
        "dirichlet:20:0.5",
        "--eps",
        EPS,
    )
    run(*words, "--min-images", 200, keep=(folder := CACHE / "cnn-small, personalised"))
    return sparring.load_report(folder)


def strategy_row(name):
    report = _personalised()
    pooled, row = report.pooled, {"Strategy": name}
    own = next((each for each in report.strategies if each.name == name), None)
    for place, title in enumerate(("Clean", "Robust")):
        count = (pooled.clean, pooled.results[0].robust)[place]
        row[title], clients = f"{count / pooled.samples:.1%}", f"of {len(report.clients)}"
        if own is not None:
            effect = effects(report, own)[place]
            low, high = map(format_points, effect.bounds)
            row[title] = f"{format_points(effect.change)} ({low} to {high})"
            clients = f"{effect.winners}, {effect.losers}"
        row[f"{title}: clients that gain, lose"] = clients
    return row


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


def memory_row(name):
    words = ("federate", "train", "cnn-small", FASHION, "--recipe", "natural", "--rounds", 30)
    words += ("--cohort", 20, "--test-limit", 10_000)
    few, many = (run(*words, "--clients", f"iid:{count}").megabytes for count in (300, 3000))
    return {"Clients": name, "Peak memory": f"{many / few:.2f}x ({many:,.0f} MB, {few:,.0f} MB)"}
