"""Images left standing, passes and time, beside the strongest peer for each norm."""

import statistics

import torch

import sparring
from benchmarks import peers
from benchmarks.subjects import CACHE, SUBJECTS, model_path, opened
from sparring.report import format_eps

SEEDS = (0, 1, 2)
SPARSE_IMAGES = 200  # AutoAttack's L1 form is several times as costly as its others


def names(norm):
    return [name for name, subject in SUBJECTS.items() if norm in subject.eps]


def row(norm, name):
    dense, subject = norm in ("linf", "l2"), SUBJECTS[name]
    model, x, y = opened(name, None if dense else SPARSE_IMAGES)
    eps = subject.eps[norm]
    attack, peer_name = (
        (peers.sigma_zero, "sigma-zero") if norm == "l0" else (peers.autoattack, "AutoAttack")
    )
    peer = peers.measure(attack, model, x, y, norm, eps)
    CACHE.mkdir(exist_ok=True)
    torch.save(peer.standing, CACHE / f"{name}-{norm}.pt")  # LAB
    reports = [
        sparring.audit(model_path(name), (x, y), eps, norm=norm, seed=seed, device="cpu")
        for seed in SEEDS
    ]
    standing = [
        torch.tensor([row.status in ("robust", "inconclusive") for row in report.rows])
        for report in reports
    ]
    passes = statistics.mean(report.cost.forward + report.cost.backward for report in reports)
    seconds = statistics.mean(report.cost.seconds for report in reports)

    cells = {"Model": name, "eps": format_eps(eps, norm), "Clean": reports[0].clean}
    if norm == "linf":
        cells["Proved"] = subject.proved or ""
    if dense:
        counts = (peers.measure(pgd, model, x, y, norm, eps) for pgd in peers.PGDS.values())
        cells["PGD"] = " / ".join(str(int(each.standing.sum())) for each in counts)
    return cells | {
        peer_name: int(peer.standing.sum()),
        "Sparring": " / ".join(str(int(each.sum())) for each in standing),
        "Missed": " / ".join(str(int((each & ~peer.standing).sum())) for each in standing),
        "Fewer passes": f"{peer.passes / passes:.0f}x",
        "Less time": f"{peer.seconds / seconds:.0f}x ({peer.seconds:.0f} s, {seconds:.1f} s)",
        "Warnings": ", ".join({w.code: 0 for report in reports for w in report.warnings}),
    }
