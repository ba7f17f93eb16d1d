"""A pretrained network on a small folder: fine-tuned, and then hardened, with the defaults."""

from benchmarks.commands import run
from benchmarks.small_sets import SIDE, cells
from benchmarks.subjects import CACHE
from benchmarks.training import shares

EPS = "2/255"
MODEL, CASES = "timm:resnet18.a1_in1k", ["ResNet-18, cells"]
TUNING_EPOCHS = 10


def row(name):
    tuned, data = CACHE / "fine-tuned" / name, cells()
    if not (tuned / "report.json").exists():
        flags = ("--recipe", "natural", "--size", SIDE, "--epochs", TUNING_EPOCHS)
        run("train", MODEL, data, *flags, threads=1, keep=tuned)
    hardening = run("train", tuned, data, "--eps", EPS, threads=1)
    audits = {"Fine-tuned": hardening.report["before"], "Hardened": hardening.report["audit"]}
    return {
        "Network, images": name,
        "Tested": audits["Hardened"]["samples"],
        **{f"{title}: clean, robust": shares(audit) for title, audit in audits.items()},
        "CPU minutes": f"{hardening.cpu_seconds / 60:.1f}",
    }
