"""The audit of segmenters against SEA and CosPGD."""

import tempfile
from pathlib import Path

import numpy as np
import torch

import sparring
from benchmarks import commands, sea
from benchmarks.segmenters import DESIGNS, VOID, fitted, frames, resized
from benchmarks.subjects import CACHE
from sparring.nets.segmenter import Segmenter

FRAMES = slice(5, None, 14)  # 8 of the test frames
HARDENED_AT = 4 / 255
COSPGD_STEPS = 45
CASES = {
    f"{design}, {kind}, {eps}/255": (design, kind, eps / 255)
    for design in DESIGNS
    for kind, eps in (("plain", 4), ("hardened", 8))
}
# Frames, and their height. One has the size of Cityscapes'.
SIZES = {"1 of 1024 x 2048": (1, 1024), "10 of 128 x 256": (10, 128), "30 of 128 x 256": (30, 128)}


def _cached(name, make):
    file = CACHE / "segmenters" / f"{name.replace('/', ' in ')}.pt"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        made = make()
        torch.save(made, file)
    return torch.load(file)


def opened(name):
    """The network, the frames, their masks and eps."""
    design, kind, eps = CASES[name]

    def train():
        return fitted(design, *frames("train"), eps=HARDENED_AT * (kind != "plain")).state_dict()

    network = DESIGNS[design]().eval().requires_grad_(False)
    network.load_state_dict(_cached(f"{design}, {kind}", train))
    return network, *(each[FRAMES].clone() for each in frames("test")), eps


def sea_runs(name):
    def run():
        masks = frames("train")[1]
        rarity = 1 / masks[masks != VOID].bincount()
        network, x, y, eps = opened(name)
        torch.manual_seed(0)
        pairs = zip(x.split(2), y.split(2), strict=True)
        return torch.cat([sea.sea(network, *pair, eps, rarity / rarity.sum()) for pair in pairs], 1)

    return _cached(f"SEA on {name}", run)


def audited(name):
    """Pixel accuracy and mIoU, and all of the audit's passes for each frame."""
    network, x, y, eps = opened(name)
    report = sparring.audit(network, (x, y), eps, task="segment", device="cpu")
    metrics, cost = report.results[0].metrics, report.cost
    return (metrics["pixel_accuracy"], metrics["miou"]), (cost.forward + cost.backward) / len(x)


def _at_worst(runs):
    accuracy = sea.pixel_accuracy(sea.worst_for_accuracy(runs).sum(0))
    return accuracy, sea.miou(sea.worst_for_miou(runs).sum(0))


def row(name):
    def cell(figures):
        return " / ".join(f"{100 * each:.1f}" for each in figures)

    network, x, y, eps = opened(name)
    clean = sea.confusions(resized(network(x), y), y)
    torch.manual_seed(0)
    cospgd = _cached(f"CosPGD on {name}", lambda: sea.cospgd(network, x, y, eps, COSPGD_STEPS))
    standard, passes = audited(name)
    return {
        "Network and eps": name,
        "No attack": cell(_at_worst(clean[None])),
        "CosPGD": cell(_at_worst(cospgd)),
        "SEA": cell(_at_worst(sea_runs(name))),
        "Sparring": cell(standard),
        "Passes": f"{passes:.0f}",
    }


def untrained():
    torch.manual_seed(0)
    return Segmenter(channels=3, classes=19, size=(1024, 2048))


def memory_row(name):
    """Under this tolerance the frames hold, so the self-checks run too."""
    count, height = SIZES[name]
    x = np.random.default_rng(0).integers(256, size=(count, 3, height, 2 * height), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder) / "frames.npz", x=x)
        words = ("--task", "segment", "--eps", "1/255", "--tolerance", 0.9, "--effort", "quick")
        run = commands.run("audit", f"{__name__}:untrained", data, *words, threads=1)
    return {"Frames": name, "Peak memory": f"{run.megabytes / 1024:.1f} GB"}
