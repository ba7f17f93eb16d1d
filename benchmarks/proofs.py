"""Proofs: the bracket on public models, certified training, and smoothing."""

import csv
import time

import sparring
from benchmarks.subjects import CACHE, CLASSIFIERS, FASHION, SUBJECTS, model_path
from sparring.commands.audit.proof_wording import brackets
from sparring.report.text import format_eps, percent

PUBLIC_MODELS = [name for name, subject in SUBJECTS.items() if subject.proved is not None]
EPS, SIGMA = 0.1, 0.25
SMOOTHED_RECIPES = {"natural": {}, "noise": {"smooth": SIGMA}}


def _timed(function, *arguments, **options):
    """In CPU seconds, which on one thread of an idle machine are the wall's too."""
    started = time.process_time()
    return function(*arguments, device="cpu", **options), time.process_time() - started


def bracket_row(name):
    subject = SUBJECTS[name]
    eps = subject.eps["linf"]
    report, seconds = _timed(sparring.audit, model_path(name), subject.data, eps, certify=True)
    _refuse_false_proofs(name, report.rows)
    (found,) = brackets(report)
    return {
        "Model": name,
        "eps": format_eps(eps, "linf"),
        "Clean": report.clean,
        "Broken": found.broken,
        "Undecided": found.undecided,
        "Proved": found.proved,
        "CPU time": f"{seconds:.0f} s",
    }


def _refuse_false_proofs(name, rows):
    if (exact := CLASSIFIERS / f"{name}_exact.csv").exists():
        answers = [line["answer"] for line in csv.DictReader(exact.read_text().splitlines())]
        if any(row.status == "certified" and answers[row.index] != "robust" for row in rows):
            raise RuntimeError(f"An image that {exact.name} knows to be attackable was certified.")


def training_row(network):
    folder = CACHE / f"{network}, certified"
    options = {"recipe": "certified", "eps": EPS, "out": folder, "overwrite": True}
    _, training = _timed(sparring.train, network, FASHION, **options)
    report, auditing = _timed(sparring.audit, folder, FASHION, EPS, certify=True)
    (result,) = report.results
    return {
        "Network": network,
        "Test images": f"{report.samples:,}",
        "Clean": percent(report.clean, report.samples),
        "Not broken": percent(result.robust + result.inconclusive, report.samples),
        "Proved": percent(result.certified, report.samples),
        "CPU time to train": f"{training / 60:.1f} min",
        "To audit": f"{auditing:.0f} s",
    }


def smoothing_row(recipe):
    options = {"recipe": recipe, "epochs": 3, "test_limit": 10, **SMOOTHED_RECIPES[recipe]}
    model = sparring.train("cnn-small", FASHION, device="cpu", **options).trained_model
    report = sparring.audit(model, FASHION, smooth=SIGMA, limit=500, device="cpu")
    smoothed, total = report.smoothed, report.samples
    radii = zip(smoothed.radii, smoothed.certified, strict=True)
    return {
        "Recipe": recipe,
        "Abstains": percent(smoothed.abstained, total),
        "Right": percent(smoothed.correct, total),
        **{f"At {radius:g}": percent(count, total) for radius, count in radii},
    }
