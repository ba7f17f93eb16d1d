"""Images left standing, passes and time, beside the strongest peer for each norm."""

import statistics
from functools import partial

import torch

import sparring
from benchmarks import peers
from benchmarks.subjects import CACHE, CLASSIFIERS, SUBJECTS, model_path, opened
from sparring.report.text import format_eps

SEEDS = (0, 1, 2)
SAMPLE_IMAGES = 100
DEEP = [name for name, subject in SUBJECTS.items() if subject.model]
DRAWS = 51  # of a random model, of which most must be right
SPARSE_PEERS = {"l1": ("AutoAttack", peers.autoattack), "l0": ("sigma-zero", peers.sigma_zero)}
SPARSE_IMAGES = 200  # AutoAttack's L1 form is several times as costly as its others


def names(norm):
    """Under Linf, only the public models, whose true counts are bounded by published proofs."""
    own = [name for name, subject in SUBJECTS.items() if norm in subject.eps and name not in DEEP]
    return [name for name in own if norm != "linf" or SUBJECTS[name].proved]


def row(norm, name, images=None):
    subject = SUBJECTS[name]
    model, x, y = opened(name, images)
    eps = subject.eps[norm]
    peer = peers.measure(peers.autoattack, model, x, y, norm, eps)
    reports = _audits(norm, name, x, y)
    passes = statistics.mean(report.cost.forward + report.cost.backward for report in reports)
    seconds = statistics.mean(report.cost.seconds for report in reports)
    pgds = [peers.measure(pgd, model, x, y, norm, eps) for pgd in peers.PGDS.values()]

    cells = {"Model": name, "eps": format_eps(eps, norm), "Clean": reports[0].clean}
    if norm == "linf":
        cells["Proved"] = subject.proved or ""
    return cells | {
        "PGD": _counts(each.standing for each in pgds),
        **_strength("AutoAttack", peer.standing, reports),
        "Fewer passes": f"{peer.passes / passes:.0f}x",
        "Less time": f"{peer.seconds / seconds:.0f}x ({peer.seconds:.0f} s, {seconds:.1f} s)",
    }


def deep_row(name):
    """One seed, as these take minutes. A random model meets AutoAttack's `rand` version."""
    model, x, y = opened(name)
    eps = SUBJECTS[name].eps["linf"]
    report = sparring.audit(model, (x, y), eps, device="cpu")
    random = "random-model" in [warning.code for warning in report.warnings]
    attack = partial(peers.autoattack, version="rand" if random else "standard")
    peer = peers.measure(attack, model, x, y, "linf", eps, draws=DRAWS if random else 1)
    passes, seconds = report.cost.forward + report.cost.backward, report.cost.seconds
    return {
        "Model": name,
        "eps": format_eps(eps, "linf"),
        "Clean": f"{report.clean} of {len(x)}",
        **_strength("AutoAttack", peer.standing, [report]),
        "Fewer passes": f"{peer.passes / passes:.0f}x",
        "Less time": f"{peer.seconds / seconds:.0f}x ({peer.seconds:.0f} s, {seconds:.1f} s)",
    }


def hard_row(effort):
    data = CLASSIFIERS / "mnist_hard20.npz"
    report = sparring.audit(model_path("mnist_cnn_a_adv"), data, 0.3, effort=effort, device="cpu")
    passes = report.cost.forward + report.cost.backward
    return {"Effort": effort, "Broken": report.results[0].broken, "Passes": f"{passes:,}"}


def sample_row(name):
    """Needs nothing but the package: the demo's network, on the bundled images."""
    cells = row("linf", name, SAMPLE_IMAGES)
    del cells["Proved"]
    return cells


def sparse_row(norm, name):
    """Counts alone, so the peer's answer, which takes many minutes, is kept between runs."""
    model, x, y = opened(name, SPARSE_IMAGES)
    eps = SUBJECTS[name].eps[norm]
    peer, attack = SPARSE_PEERS[norm]
    kept = CACHE / f"{name}-{norm}-{eps:g}.pt"
    if not kept.exists():
        CACHE.mkdir(exist_ok=True)
        torch.save(peers.measure(attack, model, x, y, norm, eps).standing, kept)
    reports = _audits(norm, name, x, y)
    cells = {"Model": name, "eps": format_eps(eps, norm), "Clean": reports[0].clean}
    return cells | _strength(peer, torch.load(kept, weights_only=True), reports)


def _audits(norm, name, x, y):
    eps = SUBJECTS[name].eps[norm]
    return [
        sparring.audit(model_path(name), (x, y), eps, norm=norm, seed=seed, device="cpu")
        for seed in SEEDS
    ]


def _strength(peer, theirs, reports):
    ours = [
        torch.tensor([row.status in ("robust", "inconclusive") for row in report.rows])
        for report in reports
    ]
    codes = sorted({warning.code for report in reports for warning in report.warnings})
    return {
        peer: _counts([theirs]),
        "Sparring": " ".join([_counts(ours), *(f"({code})" for code in codes)]),
        "Missed": _counts(each & ~theirs for each in ours),
    }


def _counts(masks):
    return " / ".join(str(int(mask.sum())) for mask in masks)
